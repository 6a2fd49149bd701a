//! A block of a Llama-like transformer, without its rotary embedding.

use candle_core::{DType, Device, Result, Tensor};

use crate::operators::Operators;

/// The heads of queries for each head of keys.
pub const GROUP: usize = 4;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub heads: usize,
    pub head_width: usize,
    /// Of the feed-forward layer.
    pub inner_width: usize,
}

impl Sizes {
    pub fn width(self) -> usize {
        self.heads * self.head_width
    }

    /// The shapes of the block's weights, in their order.
    pub fn shapes(self) -> [Vec<usize>; 9] {
        let (width, inner) = (self.width(), self.inner_width);
        let attention = [width, width / GROUP, width / GROUP, width].map(|it| vec![width, it]);
        let [q, k, v, out] = attention;
        let [gate, up, down] = [vec![width, inner], vec![width, inner], vec![inner, width]];
        [vec![width], q, k, v, out, vec![width], gate, up, down]
    }
}

/// Normal numbers, scaled so that a product with a matrix of them keeps its operand's size.
pub fn weight(shape: &[usize], device: &Device) -> Result<Tensor> {
    match *shape {
        [rows, _] => random(shape, device)? * (rows as f64).powf(-0.5),
        _ => random(shape, device)?.affine(0.1, 1.0),
    }
}

/// Normal numbers, in `f32`, that `bf16` holds exactly.
pub fn random(shape: &[usize], device: &Device) -> Result<Tensor> {
    Tensor::randn(0f32, 1.0, shape, device)?.to_dtype(DType::BF16)?.to_dtype(DType::F32)
}

/// `x` is `[batch, length, width]`.
pub fn block(ops: &dyn Operators, sizes: Sizes, x: &Tensor, weights: &[Tensor]) -> Result<Tensor> {
    let [first_gain, q, k, v, out, second_gain, gate, up, down] = weights else {
        candle_core::bail!("a block has nine weights")
    };
    let (batch, length, width) = x.dims3()?;
    let x = x.reshape(((), width))?;

    let normed = ops.rms_norm(&x, first_gain)?;
    let [q, k, v] =
        [q, k, v].map(|it| normed.matmul(it)?.reshape((batch, length, (), sizes.head_width)));
    let x = (x + ops.attention(&q?, &k?, &v?)?.reshape(((), width))?.matmul(out)?)?;

    let normed = ops.rms_norm(&x, second_gain)?;
    let inner = ops.swiglu(&normed.matmul(gate)?, &normed.matmul(up)?)?;
    (x + inner.matmul(down)?)?.reshape((batch, length, width))
}
