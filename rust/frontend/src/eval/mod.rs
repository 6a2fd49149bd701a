//! The partial evaluator. It walks the syntax tree once, computing what is constant and appending
//! instructions for what is not.

mod aggregate;
mod arguments;
mod assign;
mod attribute;
mod branch;
mod call;
mod draft;
mod expr;
mod f_string;
mod loops;
mod operators;
mod parameters;
mod scope;
mod sequences;
mod stmt;
mod value_types;

use std::sync::Arc;

use ruff_text_size::TextRange;
use rustc_hash::FxHashMap;
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{Block, Kernel, Location, Span};

pub use self::aggregate::{Instance, class_of};
pub use self::arguments::Arguments;
pub use self::call::Closure;
use self::scope::{Activation, Global, Path};
pub use self::value_types::ValueType;
use crate::emit::{Emitter, UNROLL_LESS};
use crate::error::Result;
use crate::object::Object;
use crate::{Error, Options, Scope, limits};

/// A location keeps this much of its line.
const LOCATION_BYTES: usize = 240;

type Answers = FxHashMap<String, Global>;

pub struct Evaluator {
    pub ir: Emitter,
    pub options: Options,
    /// The kernel's own scope, which receives `tl.static_print`.
    pub host: Arc<dyn Scope>,
    /// Whether it runs host code, whose sequences are Python's.
    pub is_host: bool,
    /// Set while compiling code that [`Emitter::lift`] will get, which takes no `For`.
    pub per_element: bool,
    /// What plain Python functions get as `_semantic`, once one has.
    pub semantic: Option<Object>,
    /// The calls in progress, and the finished ones that a closure may still look into.
    activations: Vec<Activation>,
    current: usize,
    /// What each scope has answered, by its address. Holding the scope keeps the address its own.
    globals: FxHashMap<usize, (Arc<dyn Scope>, Answers)>,
    spans: FxHashMap<Location, Span>,
    call_depth: usize,
    /// The blocks that are being filled, outermost first.
    open_blocks: Vec<Block>,
    steps: usize,
}

impl Evaluator {
    pub fn new(kernel: &str, options: &Options, host: Arc<dyn Scope>) -> Self {
        Self {
            ir: Emitter::new(kernel),
            options: options.clone(),
            host,
            is_host: false,
            per_element: false,
            semantic: None,
            activations: Vec::new(),
            current: 0,
            globals: FxHashMap::default(),
            spans: FxHashMap::default(),
            call_depth: 0,
            open_blocks: vec![Kernel::BODY],
            steps: 0,
        }
    }

    fn activation(&mut self) -> &mut Activation {
        &mut self.activations[self.current]
    }

    fn path(&mut self) -> &mut Path {
        &mut self.activation().path
    }

    /// [`Options::capability`]. Reading it only through this tells the host that the IR may differ
    /// between targets.
    pub fn capability(&self) -> Option<u32> {
        self.host.note_target_query();
        self.options.capability
    }

    pub fn in_library(&self) -> bool {
        self.activations[self.current].in_library
    }

    pub fn checks_overflow(&self) -> bool {
        self.options.debug && self.options.overflow_checks && !self.in_library()
    }

    pub fn warn(&self, message: &str) -> Result<()> {
        let place = self.ir.span.map(|span| &self.ir.kernel[span]);
        let place = place.map(|it| format!("{}:{}: ", it.file, it.line)).unwrap_or_default();
        self.host.warn(&(place + message)).map_err(Error::host)
    }

    /// See [`Scope::is_plain_python`].
    pub fn in_plain_python(&self) -> bool {
        self.activations[self.current].scope.is_plain_python()
    }

    /// What assignment makes of a value.
    fn decay(&mut self, object: &Object) -> Result<Object> {
        if self.in_plain_python() { Ok(object.clone()) } else { self.ir.decay(object) }
    }

    fn line_number(&self, range: TextRange) -> u32 {
        self.activations[self.current].text.line_number(range)
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Counts work against the limits.
    pub fn charge(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > limits::STEPS {
            let message = format!("the kernel takes more than {} steps to compile", limits::STEPS);
            return Err(Error::limit(message, UNROLL_LESS));
        }
        self.ir.reserve(0)
    }

    /// Evaluates the piece of source at `range`, and blames it for an error that has no place yet.
    /// Library code is never blamed: its caller is.
    fn at<T>(
        &mut self,
        range: TextRange,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.ir.span;
        self.ir.span = self.span(range);
        let result = self.charge(1).and_then(|()| with_enough_stack(|| evaluate(self)));
        self.ir.span = outer;
        result.map_err(|error| match self.activation() {
            activation if activation.in_library => error,
            activation => error.at(|| activation.text.frame(&activation.name, range)),
        })
    }

    fn span(&mut self, range: TextRange) -> Option<Span> {
        let activation = &mut self.activations[self.current];
        if activation.in_library {
            return activation.call_site;
        }
        let line = activation.text.line_number(range);
        if let Some(&span) = activation.spans.get(&line) {
            return Some(span);
        }
        let text = activation.text.line(range).trim_start();
        let location = Location {
            file: activation.text.file.clone(),
            function: activation.name.to_string(),
            line,
            text: text[..text.floor_char_boundary(LOCATION_BYTES)].into(),
            caller: activation.call_site,
        };
        // A location takes as much time and memory as many steps do, and every pass copies it.
        self.steps += 8;
        let add = |location: &Location| {
            self.steps +=
                32 + (location.file.len() + location.function.len() + location.text.len()) / 8;
            self.ir.kernel.add_location(location.clone())
        };
        let span = *self.spans.entry(location).or_insert_with_key(add);
        activation.spans.insert(line, span);
        Some(span)
    }

    /// Appends to a nested block for the length of `fill`.
    pub fn inside<T>(
        &mut self,
        block: Block,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.open_blocks.len() > limits::BLOCK_DEPTH {
            let limit = limits::BLOCK_DEPTH;
            let message = format!("run-time branches and loops are nested more than {limit} deep");
            let remedy =
                "end recursion on a `tl.constexpr`, and use `tl.where` for long chains of tests";
            return Err(Error::limit(message, remedy));
        }
        let outer = std::mem::replace(&mut self.ir.block, block);
        self.open_blocks.push(block);
        let result = with_enough_stack(|| fill(self));
        self.open_blocks.pop();
        self.ir.block = outer;
        result
    }
}
