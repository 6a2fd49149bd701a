//! A graph of operations on `f32` arrays, and what it means.

/// A position in a graph.
pub type Id = usize;

pub enum Op {
    /// With the values to run the graph on.
    Input(Vec<f32>),
    Matmul,
    /// Of all elements.
    Total,
    Each(Elementwise),
}

/// An operand with fewer axes repeats along the leading ones.
#[derive(Clone, Copy)]
pub enum Elementwise {
    Add,
    Sub,
    Square,
    Silu,
    Scale(f32),
}

pub struct Node {
    pub op: Op,
    pub operands: Vec<Id>,
    pub dims: Vec<usize>,
}

/// Each node comes after its operands.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

impl Node {
    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }
}

impl Graph {
    /// A perceptron with one hidden layer. The outputs are its predictions and their mean squared error.
    pub fn mlp(batch: usize, [features, hidden, classes]: [usize; 3]) -> Self {
        use Elementwise::*;
        let mut graph = Self::default();
        let [x, w1, b1, w2, b2, wanted] = [
            &[batch, features][..],
            &[features, hidden],
            &[hidden],
            &[hidden, classes],
            &[classes],
            &[batch, classes],
        ]
        .map(|dims| graph.input(dims));
        let layer = |graph: &mut Self, x, weights, bias, width| {
            let product = graph.add(Op::Matmul, &[x, weights], vec![batch, width]);
            graph.each(Add, &[product, bias])
        };
        let h = layer(&mut graph, x, w1, b1, hidden);
        let h = graph.each(Silu, &[h]);
        let y = layer(&mut graph, h, w2, b2, classes);
        let error = graph.each(Sub, &[y, wanted]);
        let error = graph.each(Square, &[error]);
        let error = graph.each(Scale(1.0 / (batch * classes) as f32), &[error]);
        let loss = graph.add(Op::Total, &[error], vec![]);
        Self { outputs: vec![y, loss], ..graph }
    }

    /// The value of every node, by plain loops in `f64`.
    pub fn reference(&self) -> Vec<Vec<f64>> {
        let mut values: Vec<Vec<f64>> = Vec::new();
        for node in &self.nodes {
            let operand = |which: usize| &values[node.operands[which]];
            let at = |which: usize, index: usize| operand(which)[index % operand(which).len()];
            let element = |index: usize| match node.op {
                Op::Input(ref given) => given[index].into(),
                Op::Total => operand(0).iter().sum(),
                Op::Matmul => {
                    let (depth, width) = (self.nodes[node.operands[0]].dims[1], node.dims[1]);
                    let (row, column) = (index / width, index % width);
                    (0..depth).map(|k| at(0, row * depth + k) * at(1, k * width + column)).sum()
                }
                Op::Each(Elementwise::Add) => at(0, index) + at(1, index),
                Op::Each(Elementwise::Sub) => at(0, index) - at(1, index),
                Op::Each(Elementwise::Square) => at(0, index).powi(2),
                Op::Each(Elementwise::Silu) => at(0, index) / (1.0 + (-at(0, index)).exp()),
                Op::Each(Elementwise::Scale(factor)) => at(0, index) * f64::from(factor),
            };
            values.push((0..node.elements()).map(element).collect());
        }
        values
    }

    fn input(&mut self, dims: &[usize]) -> Id {
        let phase = self.nodes.len() as f64;
        let values =
            (0..dims.iter().product()).map(|at: usize| 0.3 * (phase + (at * at) as f64).sin());
        self.add(Op::Input(values.map(|value| value as f32).collect()), &[], dims.to_vec())
    }

    fn each(&mut self, op: Elementwise, operands: &[Id]) -> Id {
        self.add(Op::Each(op), operands, self.nodes[operands[0]].dims.clone())
    }

    fn add(&mut self, op: Op, operands: &[Id], dims: Vec<usize>) -> Id {
        self.nodes.push(Node { op, operands: operands.to_vec(), dims });
        self.nodes.len() - 1
    }
}
