//! Holds the index analysis to the values that really occur.

use tilecall_ir::{Definition, Kernel, Type, Value};
use tilecall_passes::{AxisFacts, IndexAnalysis};

/// A false claim: which kind, and the evidence.
pub type Refutation = (&'static str, String);

/// Checks everything that `analysis` says of `value` against its elements.
pub fn check(
    kernel: &Kernel,
    analysis: &IndexAnalysis,
    value: Value,
    bits: &[u64],
) -> Result<(), Refutation> {
    let ty = kernel.ty(value);
    let blame = |(claim, evidence): Refutation| {
        let source = match kernel.definition(value) {
            Definition::Result(inst, at) => format!("result {at} of {}", kernel[inst].op),
            Definition::Param(_, at) => format!("parameter {at} of a block"),
        };
        (claim, format!("{source}, of type {ty}: {evidence}"))
    };
    for axis in 0..ty.rank().max(1) {
        check_axis(ty, axis, analysis.axis(value, axis), bits).map_err(blame)?;
    }
    let Some(dtype) = ty.element.number().filter(|dtype| !dtype.is_float()) else { return Ok(()) };
    let range = analysis.range(value);
    match bits.iter().map(|&bits| dtype.int_value(bits)).find(|number| !range.contains(number)) {
        Some(number) => Err(blame(("range", format!("{number} is not in {range:?}")))),
        None => Ok(()),
    }
}

fn check_axis(ty: &Type, axis: usize, facts: AxisFacts, bits: &[u64]) -> Result<(), Refutation> {
    let length = ty.shape.get(axis).map_or(1, |&length| length as usize);
    let stride = ty.shape.iter().skip(axis + 1).product::<u32>() as usize;
    let (all, unit) =
        (ty.element.storage().mask(), ty.element.pointee().map_or(1, |to| to.bytes()));
    let (counting, constant) = (facts.contiguity as usize, facts.constancy as usize);
    let figures = [counting as u64, constant as u64, facts.divisibility];
    if counting.max(constant) > length || !figures.iter().all(|figure| figure.is_power_of_two()) {
        return Err(("form", format!("{facts:?} cannot describe axis {axis}")));
    }
    for (lane, &element) in bits.iter().enumerate() {
        let position = lane / stride % length;
        let starts_run = position.is_multiple_of(counting);
        let previous = || bits[lane - stride];
        let claim = if !position.is_multiple_of(constant) && element != previous() {
            "constancy"
        } else if !starts_run && element != previous().wrapping_add(unit.into()) & all {
            "contiguity"
        } else if starts_run && !element.is_multiple_of(facts.divisibility) {
            "divisibility"
        } else {
            continue;
        };
        let line =
            (position.saturating_sub(4)..=position).map(|at| bits[lane - (position - at) * stride]);
        let line: Vec<u64> = line.collect();
        return Err((
            claim,
            format!("{facts:?} along axis {axis}, where position {position} ends {line:x?}"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tilecall_ir::{DType, Element};

    use super::*;

    #[test]
    fn each_overstated_figure_is_refuted() {
        let verdict = |element: Element, axis, [contiguity, divisibility, constancy]: [u32; 3]| {
            let facts = AxisFacts { contiguity, divisibility: divisibility.into(), constancy };
            let bits = [8, 9, 4, 5, 8, 9, 4, 5];
            check_axis(&Type::tile(element, &[2, 4]), axis, facts, &bits)
                .err()
                .map(|(claim, _)| claim)
        };
        let int = DType::I32.into();
        assert_eq!(verdict(int, 1, [2, 4, 1]), None);
        assert_eq!(verdict(int, 0, [1, 1, 2]), None);
        assert_eq!(verdict(int, 1, [4, 4, 1]), Some("contiguity"));
        assert_eq!(verdict(int, 1, [2, 8, 1]), Some("divisibility"));
        assert_eq!(verdict(int, 0, [1, 2, 2]), Some("divisibility"));
        assert_eq!(verdict(int, 1, [1, 1, 2]), Some("constancy"));
        assert_eq!(verdict(int, 0, [1, 1, 4]), Some("form"));
        assert_eq!(verdict(Element::Pointer(DType::F16), 1, [2, 4, 1]), Some("contiguity"));
    }
}
