//! Turns a graph into launches, with one kernel for each chain of elementwise nodes.

use tilecall::build::{Tile, arange, program_id};
use tilecall::{Call, Kernel, Resolved, Result, Shape, Source};

use crate::graph::{Elementwise, Graph, Id, Op};

/// One launch, which computes the node `output`.
pub struct Step {
    pub call: Resolved,
    pub inputs: Vec<Id>,
    pub output: Id,
    /// The input that is updated in place to become the output.
    pub reused: Option<Id>,
}

impl Step {
    /// The inputs that a launch is given apart from its output.
    pub fn separate_inputs(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().copied().filter(|&id| Some(id) != self.reused)
    }
}

pub fn plan(graph: &Graph) -> Result<Vec<Step>> {
    let source = Source::parse("kernels.py", include_str!("kernels.py"))?;
    let matmul = Call::new(&source.kernel("matmul")?)
        .input("a")
        .input("b")
        .heuristic("M", |args| Ok(args.dims::<2>("a")?[0]))
        .heuristic("K", |args| Ok(args.dims::<2>("a")?[1]))
        .heuristic("N", |args| Ok(args.dims::<2>("b")?[1]))
        .output("out", |args| Ok(Shape::of::<f32>([args.size("M")?, args.size("N")?])))
        .grid(|args| Ok([args.blocks("M", "BM")?, args.blocks("N", "BN")?]));
    let total = Call::new(&source.kernel("total")?)
        .input("x")
        .output("out", |_| Ok(Shape::of::<f32>([])))
        .zeroed("out")
        .grid(|args| Ok([args.blocks("n", "BLOCK")?]));

    let mut steps = Vec::new();
    for (output, node) in graph.nodes.iter().enumerate() {
        let (call, inputs, reused) = match node.op {
            Op::Input(_) => continue,
            Op::Each(_) if is_fused(graph, output) => continue,
            Op::Each(_) => fuse(graph, output)?,
            Op::Matmul => (matmul.clone(), node.operands.clone(), None),
            Op::Total => (total.clone(), node.operands.clone(), None),
        };
        let shapes = Vec::from_iter(inputs.iter().map(|&id| shape(graph, id)));
        steps.push(Step { call: call.resolve(&shapes)?, inputs, output, reused });
    }
    Ok(steps)
}

pub fn shape(graph: &Graph, id: Id) -> Shape {
    Shape::of::<f32>(graph.nodes[id].dims.clone())
}

/// The one node that needs this one, if there is no other use.
fn only_user(graph: &Graph, id: Id) -> Option<Id> {
    let uses = graph.nodes.iter().enumerate().flat_map(|(user, node)| {
        node.operands.iter().filter(move |&&operand| operand == id).map(move |_| user)
    });
    match Vec::from_iter(uses)[..] {
        [user] if !graph.outputs.contains(&id) => Some(user),
        _ => None,
    }
}

/// Whether the node is computed inside its user's kernel.
fn is_fused(graph: &Graph, id: Id) -> bool {
    let is_elementwise = |id: Id| matches!(graph.nodes[id].op, Op::Each(_));
    is_elementwise(id) && only_user(graph, id).is_some_and(is_elementwise)
}

/// The arrays that the chain ending in `id` reads.
fn leaves(graph: &Graph, id: Id) -> Vec<Id> {
    let reached = |&operand: &Id| {
        if is_fused(graph, operand) { leaves(graph, operand) } else { vec![operand] }
    };
    let mut leaves = Vec::from_iter(graph.nodes[id].operands.iter().flat_map(reached));
    leaves.sort();
    leaves.dedup();
    leaves
}

fn fuse(graph: &Graph, root: Id) -> Result<(Call, Vec<Id>, Option<Id>)> {
    let (inputs, n) = (leaves(graph, root), graph.nodes[root].elements());
    let reused = inputs.iter().copied().find(|&id| {
        let is_temporary =
            !matches!(graph.nodes[id].op, Op::Input(_)) && only_user(graph, id).is_some();
        is_temporary && graph.nodes[id].dims == graph.nodes[root].dims
    });
    let name = |id: Id| format!("node{id}");

    let kernel = Kernel::build("fused", |parameters| {
        let block = parameters.constant("BLOCK");
        let at = program_id(0) * block + arange(block);
        let (live, mut loaded, mut out) = (at.lt(n as i32), Vec::new(), None);
        for &id in &inputs {
            let (array, length) =
                (parameters.pointer::<f32>(&name(id)), graph.nodes[id].elements());
            let index = if length == n { at } else { at % length as i32 };
            loaded.push((id, (array + index).load_if(live, 0.0)));
            out = out.or((Some(id) == reused).then_some(array));
        }
        let out = out.unwrap_or_else(|| parameters.pointer("out"));
        (out + at).store_if(live, compute(graph, root, &loaded));
    })?;

    let mut call = Call::new(&kernel)
        .set("BLOCK", 1024)
        .grid(move |args| Ok([n.div_ceil(args.size("BLOCK")?)]));
    for &id in &inputs {
        call = if Some(id) == reused { call.in_place(&name(id)) } else { call.input(&name(id)) };
    }
    if reused.is_none() {
        let shape = shape(graph, root);
        call = call.output("out", move |_| Ok(shape.clone()));
    }
    Ok((call, inputs, reused))
}

fn compute(graph: &Graph, id: Id, loaded: &[(Id, Tile<f32>)]) -> Tile<f32> {
    if let Some(&(_, tile)) = loaded.iter().find(|(leaf, _)| *leaf == id) {
        return tile;
    }
    let node = &graph.nodes[id];
    let Op::Each(op) = node.op else { unreachable!("any other node is a leaf") };
    let x = Vec::from_iter(node.operands.iter().map(|&operand| compute(graph, operand, loaded)));
    match op {
        Elementwise::Add => x[0] + x[1],
        Elementwise::Sub => x[0] - x[1],
        Elementwise::Square => x[0] * x[0],
        Elementwise::Silu => x[0] * x[0].sigmoid(),
        Elementwise::Scale(factor) => x[0] * factor,
    }
}
