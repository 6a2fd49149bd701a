//! libdevice's arithmetic and conversions that round up, down or toward zero, such as `fdiv_rz`.
//!
//! Each is computed to the nearest `f64`, along with the side on which the exact result lies. If
//! that is the side to round to, the result takes one step.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use tilecall_ir::DType;

#[derive(Clone, Copy)]
pub struct Directed {
    operation: Operation,
    /// The side to round to. `Equal` is toward zero.
    direction: Ordering,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Invert,
    Root,
    Convert,
}

impl Directed {
    pub fn find(name: &str) -> Option<Self> {
        let (operation, direction) = name.rsplit_once('_')?;
        let operation = match operation {
            "fadd" | "dadd" => Operation::Add,
            "fsub" | "dsub" => Operation::Subtract,
            "fmul" | "dmul" => Operation::Multiply,
            "fdiv" | "ddiv" => Operation::Divide,
            "frcp" | "drcp" => Operation::Invert,
            "fsqrt" | "dsqrt" => Operation::Root,
            "double2float" | "int2float" | "uint2float" => Operation::Convert,
            _ => return None,
        };
        let sides = [("rd", Less), ("ru", Greater), ("rz", Equal)];
        let (_, direction) = sides.into_iter().find(|&(own, _)| own == direction)?;
        Some(Self { operation, direction })
    }

    pub fn arity(self) -> usize {
        use Operation::*;
        if matches!(self.operation, Invert | Root | Convert) { 1 } else { 2 }
    }

    /// A number that `result`, which is `f32` or `f64`, holds.
    pub fn apply(self, a: f64, b: f64, result: DType) -> f64 {
        let (wide, side) = self.nearest(a, b);
        let nearest = if result == DType::F32 { f64::from(wide as f32) } else { wide };
        let side = wide.partial_cmp(&nearest).unwrap_or(Equal).then(side);
        let inward = if nearest.is_sign_negative() { Greater } else { Less };
        match (side, result) {
            _ if side != self.direction.then(inward) => nearest,
            (Less, DType::F32) => (nearest as f32).next_down().into(),
            (_, DType::F32) => (nearest as f32).next_up().into(),
            (Less, _) => nearest.next_down(),
            _ => nearest.next_up(),
        }
    }

    /// The nearest `f64`, and how the exact result compares with it.
    fn nearest(self, a: f64, b: f64) -> (f64, Ordering) {
        use Operation::*;
        let (a, b) = match self.operation {
            Subtract => (a, -b),
            Invert => (1.0, a),
            Root | Convert => (a, a),
            _ => (a, b),
        };
        let value = match self.operation {
            // Opposites cancel to -0 when rounding down.
            Add | Subtract if self.direction == Less => -(-a - b),
            Add | Subtract => a + b,
            Multiply => a * b,
            Divide | Invert => a / b,
            Root => a.sqrt(),
            Convert => a,
        };
        let side = match self.operation {
            _ if !a.is_finite() || !b.is_finite() || b == 0.0 || value.is_nan() => Equal,
            _ if value.is_infinite() => sign(-value),
            Add | Subtract if a.abs() < b.abs() => sign(a - (value - b)),
            Add | Subtract => sign(b - (value - a)),
            Multiply => compare_product(a, b, value),
            Divide | Invert => compare_product(-value, b.abs(), -a * b.signum()),
            Root => compare_product(value, value, a).reverse(),
            Convert => Equal,
        };
        (value, side)
    }
}

fn sign(x: f64) -> Ordering {
    x.partial_cmp(&0.0).unwrap_or(Equal)
}

/// How the exact `a * b` compares with a `c` that is near it. Scaling keeps off underflow.
fn compare_product(a: f64, b: f64, c: f64) -> Ordering {
    if a == 0.0 || b == 0.0 {
        return sign(-c);
    }
    let ((a, a_exponent), (b, b_exponent)) = (libm::frexp(a), libm::frexp(b));
    sign(a.mul_add(b, -libm::scalbn(c, -a_exponent - b_exponent)))
}
