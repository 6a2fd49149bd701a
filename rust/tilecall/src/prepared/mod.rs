//! A kernel that is made once, and launched on any numbers and buffers.
//!
//! | module | owns |
//! | --- | --- |
//! | `interface`, `declare` | the arrays and numbers that a launch gives |
//! | `formula`, `tracer` | integer arithmetic on those numbers, and how Python's expressions become it |
//! | `plan`, `planner`, `plans` | a configuration's program and formulas, for the launches that pass its guards |
//! | `launch`, `arguments`, `running` | one launch: its builder, its checks, and the choice of a configuration |
//!
//! A launch uses no Python and no front end unless it needs a new plan.

mod arguments;
mod declare;
pub(crate) mod formula;
pub(crate) mod interface;
mod launch;
pub(crate) mod plan;
mod planner;
mod plans;
mod running;
pub(crate) mod tracer;

use std::fmt;
use std::sync::Arc;

use tilecall_runtime::Choices;

use self::interface::Interface;
pub(crate) use self::interface::Role;
pub use self::launch::{OnHost, PreparedLaunch};
use self::plan::Plan;
pub(crate) use self::planner::Planner;
use self::plans::{Held, Plans};
use crate::{DType, Error, ErrorKind, Result, Shape};

/// Makes a plan for a configuration, by its position, and a launch's slots.
type MakePlan = Box<dyn Fn(usize, &[i128]) -> Result<Plan> + Send + Sync>;

/// A kernel with its dtypes and constants fixed, which launches on any numbers, grid and buffers.
///
/// It comes from a [`Signature`](crate::Signature). It keeps nothing for each length, suits any
/// device, is `Send + Sync`, and is cheap to clone.
#[derive(Clone)]
pub struct Prepared(Arc<PreparedData>);

struct PreparedData {
    interface: Arc<Interface>,
    configs: Vec<Configuration>,
    make_plan: MakePlan,
    winners: Choices,
}

struct Configuration {
    label: String,
    plans: Plans,
}

impl Prepared {
    /// Each configuration has its name, and the plans that it starts with.
    pub(crate) fn new(
        interface: Arc<Interface>,
        configs: impl Iterator<Item = (String, impl IntoIterator<Item = Plan>)>,
        make_plan: MakePlan,
    ) -> Self {
        let configs = configs.map(|(label, first)| {
            let plans = Plans::default();
            first.into_iter().for_each(|plan| plans.add(Arc::new(plan)));
            Configuration { label, plans }
        });
        let (configs, winners) = (configs.collect(), Choices::default());
        Self(Arc::new(PreparedData { interface, configs, make_plan, winners }))
    }

    /// The name that it has in messages.
    pub fn name(&self) -> &str {
        &self.0.interface.name
    }

    /// The name and dtype of each input. One that is updated in place is an output too.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, DType)> {
        self.0.interface.inputs().map(|array| (array.name.as_str(), array.dtype))
    }

    /// The name and dtype of each output, in the order that they were added.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, DType)> {
        self.0.interface.outputs().map(|array| (array.name.as_str(), array.dtype))
    }

    /// The names of the numbers that a launch gives, by `set` or as the lengths of views.
    pub fn numbers(&self) -> impl Iterator<Item = &str> {
        self.0.interface.numbers.iter().map(|number| number.name.as_str())
    }

    /// The shape of each output, for inputs with these lengths. Every output needs a
    /// [shape](crate::Signature::shape).
    pub fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Shape>> {
        let interface = &self.0.interface;
        let shapes = arguments::slots_for(interface, inputs).and_then(|slots| {
            let shapes = interface.outputs().map(|array| {
                array.require_shape()?;
                let dims = array.layout(&slots).0.iter().map(|&length| length as usize);
                Ok(Shape::new(array.dtype, Vec::from_iter(dims)))
            });
            shapes.collect()
        });
        shapes.map_err(|error| self.0.about(error))
    }
}

impl PreparedData {
    /// The plan of a configuration that `serves` takes, which is made if need be.
    #[inline]
    fn plan(
        &self,
        config: usize,
        slots: &[i128],
        mut serves: impl FnMut(&Plan) -> bool,
    ) -> Result<Held<'_>> {
        match self.configs[config].plans.find(&mut serves) {
            Some(plan) => Ok(plan),
            None => self.new_plan(config, slots, &mut serves).map(Held::Owned),
        }
    }

    #[cold]
    fn new_plan(
        &self,
        config: usize,
        slots: &[i128],
        serves: &mut dyn FnMut(&Plan) -> bool,
    ) -> Result<Arc<Plan>> {
        let plan = Arc::new((self.make_plan)(config, slots).map_err(|error| self.about(error))?);
        if !serves(&plan) {
            let problem = "internal error in tilecall: a plan does not serve its own launch";
            return Err(self.about(Error::new(ErrorKind::Internal, problem)));
        }
        self.configs[config].plans.add(plan.clone());
        Ok(plan)
    }

    fn about(&self, error: Error) -> Error {
        error.about(format_args!("call `{}`", self.interface.name))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (out.debug_struct("Prepared").field("name", &self.name()))
            .field("inputs", &Vec::from_iter(self.inputs()))
            .field("outputs", &Vec::from_iter(self.outputs()))
            .field("numbers", &Vec::from_iter(self.numbers()))
            .finish_non_exhaustive()
    }
}
