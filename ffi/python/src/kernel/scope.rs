//! The front end's view of live Python: globals, closures and the objects in them.
//!
//! The front end runs without the GIL, and takes it for each question. A [`Recorder`] keeps the
//! questions of one compilation as its [`Dependency`]s.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use rustc_hash::FxHashSet;
use tilecall_frontend::{
    self as frontend, Aggregate, Constant, Fields, HostError, HostObject, Scope,
};
use tilecall_ir::{DType, Element, Type};

use crate::boundary::locked;
use crate::kernel::aggregates;
use crate::kernel::dependencies::{Dependency, Question};
use crate::kernel::function::JitState;
use crate::values::objects::{View, deeper, helpers};

#[derive(Default)]
pub struct Recorder(Mutex<Record>);

#[derive(Default)]
struct Record {
    dependencies: Vec<Dependency>,
    recorded: FxHashSet<([usize; 3], Box<[u8]>)>,
    /// One function for each jit function, so that the front end can compare them.
    functions: Vec<(Py<PyAny>, frontend::Function)>,
    tuple_classes: Vec<(Py<PyType>, Arc<Fields>)>,
    /// The last exception that Python raised at the front end.
    failure: Option<PyErr>,
    asks_target: bool,
}

impl Recorder {
    fn record(&self) -> MutexGuard<'_, Record> {
        locked(&self.0)
    }

    pub fn take_dependencies(&self) -> Vec<Dependency> {
        std::mem::take(&mut self.record().dependencies)
    }

    pub fn asks_target(&self) -> bool {
        self.record().asks_target
    }

    /// The exception for a failed compilation, with its cause if that was in Python.
    pub fn explain(&self, py: Python<'_>, error: &frontend::Error) -> PyErr {
        let failure = self.record().failure.take();
        match failure {
            Some(interrupt) if !interrupt.is_instance_of::<PyException>(py) => interrupt,
            cause => {
                let exception = crate::boundary::errors::from_frontend(error);
                exception.set_cause(py, cause);
                // Every instance of the class has a dictionary.
                let _ = exception.value(py).setattr("_asks_target", self.asks_target());
                exception
            }
        }
    }

    fn ask<'py>(&self, py: Python<'py>, question: Question) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (dependency, answer) = Dependency::new(py, question)?;
        let is_new = dependency.identity().is_none_or(|id| self.record().recorded.insert(id));
        if is_new {
            self.record().dependencies.push(dependency);
        }
        Ok(answer)
    }

    fn ask_constant(
        self: &Arc<Self>,
        py: Python<'_>,
        question: Question,
    ) -> PyResult<Option<Constant>> {
        self.ask(py, question)?.map(|answer| self.constant(&answer, 0)).transpose()
    }

    fn call<'py>(
        &self,
        callee: Bound<'py, PyAny>,
        args: Vec<Bound<'py, PyAny>>,
        keywords: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = callee.py();
        let args = PyTuple::new(py, args)?.unbind();
        let question = Question::Call(callee.unbind(), args, keywords.map(Bound::unbind));
        Ok(self.ask(py, question)?.unwrap_or_else(|| py.None().into_bound(py)))
    }

    /// The front end's function for the source in `function`, which `owner` holds now.
    pub fn function(
        self: &Arc<Self>,
        owner: &Bound<'_, PyAny>,
        function: Bound<'_, JitState>,
    ) -> frontend::Function {
        let mut record = self.record();
        if let Some((_, known)) = record.functions.iter().find(|(other, _)| other.is(owner)) {
            return known.clone();
        }
        let source = function.get().source.clone();
        let scope = LiveScope {
            owner: owner.clone().unbind(),
            function: function.unbind(),
            link: Link(Arc::downgrade(self)),
        };
        let made = frontend::Function::new(source, Arc::new(scope));
        record.functions.push((owner.clone().unbind(), made.clone()));
        made
    }

    pub fn fields(&self, class: &Bound<'_, PyType>) -> PyResult<Arc<Fields>> {
        if let Some((_, known)) = self.record().tuple_classes.iter().find(|(c, _)| c.is(class)) {
            return Ok(known.clone());
        }
        let names = class.getattr("__match_args__")?.extract()?;
        let fields = Arc::new(Fields { class: class.name()?.to_string(), names });
        self.record().tuple_classes.push((class.clone().unbind(), fields.clone()));
        Ok(fields)
    }

    /// The inverse of [`Self::fields`]. Two classes may have the same name and fields.
    fn tuple_class<'py>(&self, py: Python<'py>, fields: &Fields) -> Option<Bound<'py, PyAny>> {
        let record = self.record();
        let found = record.tuple_classes.iter().find(|(_, other)| std::ptr::eq(&**other, fields));
        found.map(|(class, _)| class.bind(py).clone().into_any())
    }

    pub fn constant(
        self: &Arc<Self>,
        object: &Bound<'_, PyAny>,
        depth: usize,
    ) -> PyResult<Constant> {
        Ok(match View::of(object)? {
            View::None => Constant::None,
            View::Bool(value) => Constant::Bool(value),
            View::Int(value) => Constant::Int(value),
            View::Float(value) => Constant::Float(value),
            View::Str(text) => Constant::Str(text.to_str()?.to_owned()),
            View::Tuple(items, class) => {
                let items = items.iter().map(|item| self.constant(&item, deeper(depth)?));
                let items = items.collect::<PyResult<_>>()?;
                match class {
                    Some(class) => Constant::NamedTuple(self.fields(&class)?, items),
                    None => Constant::Tuple(items),
                }
            }
            View::Constexpr(value) => {
                Constant::Constexpr(Box::new(self.constant(&value, deeper(depth)?)?))
            }
            View::Array(_) | View::Descriptor | View::Method | View::Object => {
                self.identify(object, depth)?
            }
        })
    }

    /// The constant for an object that counts by its identity.
    fn identify(self: &Arc<Self>, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Constant> {
        let (py, mut aggregate) = (object.py(), None);
        let answer = helpers(py)?.call_method1("identify", (object,))?;
        let (kind, detail): (String, Bound<'_, PyAny>) = answer.extract()?;
        let known = match kind.as_str() {
            "member" => Constant::from_path(detail.extract()?),
            "type" => {
                let (name, is_pointer, shape): (String, bool, Vec<u32>) = detail.extract()?;
                let element = if is_pointer { Element::Pointer } else { Element::Number };
                DType::from_name(&name)
                    .map(|dtype| Constant::Type(Type::tile(element(dtype), &shape)))
            }
            "named tuple class" => Some(Constant::NamedTupleClass(self.fields(object.cast()?)?)),
            "stands for" => {
                let answer = self.call(detail, vec![object.clone()], None)?;
                Some(self.constant(&answer, 0)?)
            }
            "jit function" => {
                let name = intern!(py, "_function").clone().unbind();
                let function = self.ask(py, Question::Attribute(object.clone().unbind(), name))?;
                let function = function.map(Bound::cast_into).transpose()?;
                function.map(|function| self.function(object, function).into())
            }
            "aggregate class" | "aggregate" => {
                let constant = |object: &Bound<'_, PyAny>| self.constant(object, deeper(depth)?);
                let read =
                    if kind == "aggregate" { aggregates::instance } else { aggregates::class };
                aggregate = Some(read(&detail, &constant)?);
                None
            }
            _ => None,
        };
        Ok(known.unwrap_or_else(|| {
            let object = object.clone().unbind();
            let link = Link(Arc::downgrade(self));
            Constant::Host(Arc::new(LiveObject { object, link, aggregate }))
        }))
    }

    /// The inverse of [`Self::constant`]. Python code gets a `tl.constexpr`'s plain value.
    fn object<'py>(&self, py: Python<'py>, constant: &Constant) -> PyResult<Bound<'py, PyAny>> {
        let tuple = |items| PyTuple::new(py, self.objects(py, items)?);
        let member = |path: &str| helpers(py)?.call_method1("member", (path,));
        let class = |fields: &Fields| self.tuple_class(py, fields).ok_or_else(made_in_kernel);
        match constant {
            Constant::None => Ok(py.None().into_bound(py)),
            Constant::Bool(value) => value.into_bound_py_any(py),
            Constant::Int(value) => value.into_bound_py_any(py),
            Constant::Float(value) => value.into_bound_py_any(py),
            Constant::Str(text) => text.into_bound_py_any(py),
            Constant::Type(ty) => {
                let (name, is_pointer) = match ty.element {
                    Element::Number(dtype) => (dtype.name(), false),
                    Element::Pointer(dtype) => (dtype.name(), true),
                };
                helpers(py)?.call_method1("make_type", (name, is_pointer, ty.shape.to_vec()))
            }
            Constant::Tuple(items) | Constant::Sequence(_, items) => Ok(tuple(items)?.into_any()),
            Constant::NamedTuple(fields, items) => class(fields)?.call1(tuple(items)?),
            Constant::NamedTupleClass(fields) => class(fields),
            Constant::Builtin(builtin) => member(&builtin.path()),
            Constant::Module(module) => member(module.path()),
            Constant::Constexpr(value) => self.object(py, value),
            Constant::Function(function) => {
                let record = self.record();
                let found = record.functions.iter().find(|(_, other)| other == function);
                found.map(|(owner, _)| owner.bind(py).clone()).ok_or_else(made_in_kernel)
            }
            Constant::Host(host) => {
                let live = (&**host as &dyn Any).downcast_ref::<LiveObject>();
                live.map(|live| live.object.bind(py).clone()).ok_or_else(made_in_kernel)
            }
        }
    }

    fn objects<'py>(
        &self,
        py: Python<'py>,
        constants: &[Constant],
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        constants.iter().map(|constant| self.object(py, constant)).collect()
    }
}

fn made_in_kernel() -> PyErr {
    PyTypeError::new_err("what a kernel defines cannot be passed to Python code")
}

/// The way back to a [`Recorder`] from the scopes and objects that it has handed out.
struct Link(Weak<Recorder>);

impl Link {
    fn attach<T>(
        &self,
        work: impl FnOnce(Python<'_>, &Arc<Recorder>) -> PyResult<T>,
    ) -> Result<T, HostError> {
        let recorder = self.0.upgrade().ok_or("the compilation has ended")?;
        Python::attach(|py| {
            work(py, &recorder).map_err(|error| {
                let message = error.to_string();
                let _earlier = recorder.record().failure.replace(error);
                message.into()
            })
        })
    }
}

fn interned(py: Python<'_>, name: &str) -> Py<PyString> {
    PyString::intern(py, name).unbind()
}

struct LiveScope {
    /// The `JITFunction`.
    owner: Py<PyAny>,
    function: Py<JitState>,
    link: Link,
}

impl LiveScope {
    fn item(&self, dict: &Py<PyDict>, name: &str) -> Result<Option<Constant>, HostError> {
        self.link.attach(|py, recorder| {
            recorder.ask_constant(py, Question::Item(dict.clone_ref(py), interned(py, name)))
        })
    }
}

impl Scope for LiveScope {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let namespaces = &self.function.get().namespaces;
        self.link.attach(|py, recorder| {
            let question = match namespaces.cells.bind(py).get_item(name)? {
                Some(cell) => Question::Cell(cell.unbind()),
                None => Question::Item(namespaces.globals.clone_ref(py), interned(py, name)),
            };
            recorder.ask_constant(py, question)
        })
    }

    fn names(&self) -> Vec<String> {
        let namespaces = &self.function.get().namespaces;
        Python::attach(|py| {
            let dicts = [&namespaces.cells, &namespaces.globals];
            let keys = dicts.into_iter().flat_map(|dict| dict.bind(py).keys());
            keys.filter_map(|key| key.extract().ok()).collect()
        })
    }

    fn default(&self, parameter: &str) -> Result<Option<Constant>, HostError> {
        self.item(&self.function.get().namespaces.defaults, parameter)
    }

    fn annotation(&self, parameter: &str) -> Result<Option<Constant>, HostError> {
        // Nothing changes annotations, so launches need not check them.
        let annotations = &self.function.get().namespaces.annotations;
        self.link.attach(|py, recorder| {
            let annotation = annotations.bind(py).get_item(parameter)?;
            annotation.map(|annotation| recorder.constant(&annotation, 0)).transpose()
        })
    }

    fn field_default(&self, class: &Fields, field: &str) -> Result<Option<Constant>, HostError> {
        self.link.attach(|py, recorder| {
            let Some(class) = recorder.tuple_class(py, class) else { return Ok(None) };
            let Some(defaults) = class.getattr_opt("_field_defaults")? else { return Ok(None) };
            let defaults = defaults.cast_into::<PyDict>()?.unbind();
            recorder.ask_constant(py, Question::Item(defaults, interned(py, field)))
        })
    }

    fn is_plain_python(&self) -> bool {
        self.function.get().namespaces.is_plain_python
    }

    fn note_target_query(&self) {
        if let Some(recorder) = self.link.0.upgrade() {
            recorder.record().asks_target = true;
        }
    }

    fn must_use_result(&self) -> Result<Option<String>, HostError> {
        self.link.attach(|py, _| {
            let note = self.owner.bind(py).getattr_opt(intern!(py, "_must_use_result"))?;
            Ok(note.map(|note| note.extract().unwrap_or_default()))
        })
    }

    fn warn(&self, message: &str) -> Result<(), HostError> {
        self.link.attach(|py, _| py.import("warnings")?.call_method1("warn", (message,)).map(drop))
    }

    fn print(&self, line: &str) {
        // A closed standard output is no reason to refuse a kernel.
        let _ = self
            .link
            .attach(|py, _| py.import("builtins")?.call_method1("print", (line,)).map(drop));
    }
}

struct LiveObject {
    object: Py<PyAny>,
    link: Link,
    aggregate: Option<Aggregate>,
}

impl LiveObject {
    /// `module.function(object, *others)`.
    fn apply<T>(
        &self,
        (module, function): (&str, &str),
        others: &[Constant],
        read: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, HostError> {
        self.link.attach(|py, recorder| {
            let mut args = recorder.objects(py, others)?;
            args.insert(0, self.object.bind(py).clone());
            read(recorder.call(py.import(module)?.getattr(function)?, args, None)?)
        })
    }
}

impl HostObject for LiveObject {
    fn describe(&self) -> String {
        let text = self.apply(("builtins", "str"), &[], |text| text.extract());
        text.unwrap_or_else(|_| "an object".to_owned())
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        self.link.attach(|py, recorder| {
            let question = Question::Attribute(self.object.clone_ref(py), interned(py, name));
            recorder.ask_constant(py, question)
        })
    }

    fn attribute_names(&self) -> Vec<String> {
        Python::attach(|py| self.object.bind(py).dir()?.extract()).unwrap_or_default()
    }

    fn call(
        &self,
        args: &[Constant],
        keywords: &[(String, Constant)],
    ) -> Result<Constant, HostError> {
        self.link.attach(|py, recorder| {
            let named = PyDict::new(py);
            for (name, value) in keywords {
                named.set_item(name, recorder.object(py, value)?)?;
            }
            let callee = self.object.bind(py).clone();
            let args = recorder.objects(py, args)?;
            recorder.constant(&recorder.call(callee, args, Some(named))?, 0)
        })
    }

    fn aggregate(&self) -> Option<&Aggregate> {
        self.aggregate.as_ref()
    }

    fn function(&self, as_plain_python: bool) -> Result<Option<frontend::Function>, HostError> {
        self.link.attach(|py, recorder| {
            let failure = recorder.record().failure.take();
            let is_interrupt =
                failure.as_ref().is_some_and(|e| !e.is_instance_of::<PyException>(py));
            let jit = helpers(py)?
                .call_method1("compilable", (&self.object, failure.is_some(), as_plain_python))?;
            if jit.is_none() || is_interrupt {
                recorder.record().failure = failure;
                return Ok(None);
            }
            Ok(Some(recorder.function(&jit, JitState::of(&jit)?)))
        })
    }

    fn dtype(&self) -> Option<tilecall_ir::DType> {
        Python::attach(|py| {
            let dtype = helpers(py).ok()?.call_method1("array_dtype", (&self.object,)).ok()?;
            crate::values::arrays::element_type(&dtype).ok()
        })
    }

    fn is_code(&self) -> bool {
        Python::attach(|py| {
            let object = self.object.bind(py);
            object.is_callable() || object.is_instance_of::<PyModule>()
        })
    }

    fn has_instance(&self, instance: &Constant) -> Result<Option<bool>, HostError> {
        self.link.attach(|py, recorder| {
            let instance = recorder.object(py, instance)?;
            helpers(py)?.call_method1("is_instance", (instance, &self.object))?.extract()
        })
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        self.apply(("operator", "eq"), std::slice::from_ref(other), |same| same.is_truthy())
    }

    fn is_true(&self) -> Result<bool, HostError> {
        self.apply(("operator", "truth"), &[], |truth| truth.is_truthy())
    }
}
