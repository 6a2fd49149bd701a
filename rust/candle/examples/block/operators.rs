//! The three operators of a transformer block that are not matrix products, made in two ways.

use std::path::Path;

use candle_core::{DType, Result, Tensor};
use tilecall::DType::F32;
use tilecall::{Definitions, Signature, Source, Value};
use tilecall_candle::Operator;

const EPSILON: f32 = 1e-5;

pub trait Operators {
    /// `x` is `[rows, width]`.
    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor>;
    /// Both are `[rows, width]`.
    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor>;
    /// Causal attention on `[batch, length, heads, width]`. Queries may share heads of keys.
    fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor>;
}

/// Liger's RMS norm and SwiGLU, and flash-linear-attention's softmax attention.
pub struct Published {
    rms_norm: Operator,
    swiglu: Operator,
    attention: Operator,
}

impl Published {
    /// `site` is the folder that pip installed the libraries into.
    pub fn open(site: &Path, dtype: DType, head_width: usize) -> Result<Self> {
        let dtype = if dtype == DType::BF16 { tilecall::DType::BF16 } else { F32 };
        let [rms_norm, swiglu, attention] = signatures(site, dtype, head_width)
            .map_err(candle_core::Error::wrap)?
            // SAFETY: each kernel masks its accesses by the lengths that its signature gives it.
            .map(|signature| unsafe { Operator::new(signature) });
        Ok(Self { rms_norm: rms_norm?, swiglu: swiglu?, attention: attention? })
    }
}

/// Each signature says what the library's own Python says when it launches that kernel.
#[rustfmt::skip]
fn signatures(site: &Path, dtype: tilecall::DType, head_width: usize) -> tilecall::Result<[Signature; 3]> {
    let definitions = Definitions::new().name("transformers", "None").target("sm_90");
    let signature = |file, kernel| -> tilecall::Result<Signature> {
        Ok(Signature::new(&Source::open_with(site.join(file), &definitions)?.kernel(kernel)?))
    };
    let warps = "4 if n_cols <= 1024 else 8 if n_cols <= 4096 else 16";

    let rms_norm = signature("liger_kernel/ops/rms_norm.py", "_rms_norm_forward_kernel")?
        .input("X_ptr", dtype).shape("X_ptr", "rows, n_cols").strides("X_ptr", ["X_row_stride"])
        .input("W_ptr", dtype).shape("W_ptr", "n_cols").set("W_row_stride", 0)
        .output("Y_ptr", dtype).shape("Y_ptr", "X_ptr.shape").strides("Y_ptr", ["Y_row_stride"])
        .output("RSTD_ptr", F32).shape("RSTD_ptr", "rows").set("RSTD_row_stride", 1)
        .set("eps", EPSILON).set("offset", 0.0).set("casting_mode", 0).set("elementwise_affine", true)
        .heuristic("BLOCK_SIZE", "next_power_of_2(n_cols)").heuristic("num_warps", warps)
        .grid("rows");

    // One stride serves all three arrays, so it is that of dense ones.
    let swiglu = signature("liger_kernel/ops/swiglu.py", "_swiglu_forward_kernel")?
        .input("a_ptr", dtype).shape("a_ptr", "rows, n_cols")
        .input("b_ptr", dtype).shape("b_ptr", "a_ptr.shape")
        .output("c_ptr", dtype).shape("c_ptr", "a_ptr.shape")
        .heuristic("stride", "n_cols").set("gate_multiplier", 1.0)
        .heuristic("BLOCK_SIZE", "next_power_of_2(n_cols)").heuristic("num_warps", warps)
        .grid("rows");

    let attention = signature("fla/ops/attn/parallel.py", "parallel_attn_fwd_kernel")?
        .input("q", dtype).shape("q", "B, T, H * G, K")
        .input("k", dtype).shape("k", "B, T, H, K")
        .input("v", dtype).shape("v", "B, T, H, V")
        .output("o", dtype).shape("o", "B, T, H * G, V")
        .output("lse", F32).shape("lse", "B, T, H * G")
        .set("G", crate::model::GROUP).heuristic("HQ", "H * G")
        .set("K", head_width).set("V", head_width).set("scale", (head_width as f64).powf(-0.5))
        .set("BT", 128).set("BS", 64).set("num_warps", 8)
        .heuristic("BK", "next_power_of_2(K)").heuristic("BV", "next_power_of_2(V)")
        .grid("cdiv(T, BT), B * HQ");
    let unused = ["g_cumsum", "sink_bias", "cu_seqlens", "chunk_indices", "W"];
    Ok([rms_norm, swiglu, unused.iter().fold(attention, |it, name| it.set(name, Value::NONE))])
}

impl Operators for Published {
    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        self.rms_norm.apply(&[x, gain])
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        self.swiglu.apply(&[gate, up])
    }

    fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        self.attention.apply(&[q, k, v])
    }
}

/// candle's own. Its fused norm and softmax have no backward pass, so tracked tensors get the others.
pub struct Candle;

impl Operators for Candle {
    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        match x.track_op() {
            true => candle_nn::ops::rms_norm_slow(x, gain, EPSILON),
            false => candle_nn::ops::rms_norm(x, gain, EPSILON),
        }
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        gate.silu()? * up
    }

    fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let ((batch, length, heads, width), groups) = (q.dims4()?, k.dim(2)?);
        // The queries of a group are rows of one product, so its keys need not be repeated.
        let q = (q * (width as f64).powf(-0.5))?.transpose(1, 2)?;
        let q = q.reshape((batch, groups, heads / groups * length, width))?;
        let [k, v] = [k, v].map(|it| it.transpose(1, 2)?.contiguous());
        let scores = q.matmul(&k?.t()?)?.reshape((batch, heads, length, length))?;

        let at = Tensor::arange(0, length as u32, q.device())?;
        let is_later = at.unsqueeze(0)?.broadcast_gt(&at.unsqueeze(1)?)?;
        let scores = scores.broadcast_add(&(is_later.to_dtype(q.dtype())? * -1e30)?)?;
        let weights = match scores.track_op() {
            true => candle_nn::ops::softmax(&scores, 3)?,
            false => candle_nn::ops::softmax_last_dim(&scores)?,
        };
        let mixed = weights.reshape((batch, groups, (), length))?.matmul(&v?)?;
        mixed.reshape((batch, heads, length, width))?.transpose(1, 2)?.contiguous()
    }
}
