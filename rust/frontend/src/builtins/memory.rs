//! Loads and stores, through pointers, block pointers and descriptors.

use std::rc::Rc;

use tilecall_ir::{AtomicOp, BinaryOp, CacheModifier, DType, Eviction, MemoryHints, Op, Value};

use super::{BuiltinCall, Table, atomics, library};
use crate::emit::{Access, DESCRIPTOR_ALIGNMENT, Emitter, Window, WindowKind};
use crate::error::Result;
use crate::eval::Arguments;
use crate::format::type_name;
use crate::object::Object;
use crate::{Error, Padding, typing};

pub const FUNCTIONS: Table = &[
    ("load", load),
    ("store", store),
    ("make_block_ptr", make_block_ptr),
    ("advance", advance),
    ("make_tensor_descriptor", make_descriptor),
    ("load_tensor_descriptor", descriptor_load),
    ("store_tensor_descriptor", descriptor_store),
];

pub const DESCRIPTOR_METHODS: Table = &[
    ("load", descriptor_load),
    ("store", descriptor_store),
    ("gather", descriptor_load),
    ("scatter", descriptor_store),
    ("atomic_add", |c| atomics::on_descriptor(c, AtomicOp::Add)),
    ("atomic_max", |c| atomics::on_descriptor(c, AtomicOp::Max)),
    ("atomic_min", |c| atomics::on_descriptor(c, AtomicOp::Min)),
    ("atomic_and", |c| atomics::on_descriptor(c, AtomicOp::And)),
    ("atomic_or", |c| atomics::on_descriptor(c, AtomicOp::Or)),
    ("atomic_xor", |c| atomics::on_descriptor(c, AtomicOp::Xor)),
];

const CACHES: [(&str, Option<CacheModifier>); 7] = [
    ("none", None),
    (".ca", Some(CacheModifier::Ca)),
    (".cg", Some(CacheModifier::Cg)),
    (".cs", Some(CacheModifier::Cs)),
    (".cv", Some(CacheModifier::Cv)),
    (".wb", Some(CacheModifier::Wb)),
    (".wt", Some(CacheModifier::Wt)),
];
const ONLY_FOR_LOADS: [&str; 2] = [".ca", ".cv"];
const ONLY_FOR_STORES: [&str; 2] = [".wb", ".wt"];
const EVICTIONS: [(&str, Option<Eviction>); 3] = [
    ("evict_normal", None),
    ("evict_first", Some(Eviction::First)),
    ("evict_last", Some(Eviction::Last)),
];
const MAX_DESCRIPTOR_RANK: usize = 5;
const PADDINGS: [(&str, Padding); 2] = [("zero", Padding::Zero), ("nan", Padding::Nan)];

fn hints(call: &mut BuiltinCall, excluded: [&str; 2]) -> Result<MemoryHints> {
    let mut caches = Vec::from_iter(CACHES.into_iter().filter(|it| !excluded.contains(&it.0)));
    // The dot may be left out.
    if matches!(call.get("cache_modifier"), Object::Str(name) if !name.starts_with('.')) {
        caches.iter_mut().for_each(|it| it.0 = it.0.trim_start_matches('.'));
    }
    Ok(MemoryHints {
        cache: call.choice("cache_modifier", &caches)?.flatten(),
        eviction: call.choice("eviction_policy", &EVICTIONS)?.flatten(),
        volatile: call.flag("volatile")?,
    })
}

impl Access {
    pub fn dtype(&self, ir: &Emitter) -> DType {
        ir.ty(self.pointers).element.pointee().unwrap_or(DType::U64)
    }

    /// `value` in the type and shape of the elements that are accessed.
    pub fn fit(&self, ir: &mut Emitter, value: Value) -> Result<Value> {
        let (dtype, shape) = (self.dtype(ir), ir.shape(self.pointers));
        let value = ir.convert(value, dtype)?;
        ir.expand(value, &shape)
    }

    pub fn load(&self, ir: &mut Emitter, other: Value, hints: MemoryHints) -> Result<Object> {
        let other = self.fit(ir, other)?;
        let ty = ir.ty(other).clone();
        Ok(ir.value(Op::Load(hints), &[self.pointers, self.mask, other], ty).into())
    }

    fn padding(&self, ir: &mut Emitter, padding: Padding) -> Result<Value> {
        let dtype = self.dtype(ir);
        match padding {
            Padding::Zero => Ok(ir.constant(dtype, 0)),
            Padding::Nan if dtype.is_float() => Ok(ir.literal(&Object::Float(f64::NAN), dtype)),
            Padding::Nan => {
                Err(Error::invalid("integers cannot be padded with NaN", "pad with 'zero'"))
            }
        }
    }

    pub fn store(&self, ir: &mut Emitter, value: Value, hints: MemoryHints) -> Result<Object> {
        let value = self.fit(ir, value)?;
        ir.inst(Op::Store(hints), &[self.pointers, value, self.mask], &[], &[]);
        Ok(Object::None)
    }
}

/// An access through plain pointers. They are broadcast against `widening`, and not otherwise.
pub fn plain_access(call: &mut BuiltinCall, widening: &[&str]) -> Result<Access> {
    let mut pointers = call.tensor("pointer")?;
    if call.ir.ty(pointers).element.pointee().is_none() {
        return Err(call.wrong("pointer", "a pointer", "add the offsets to a pointer argument"));
    }
    if call.flag("boundary_check")? || call.flag("padding_option")? {
        let message = "`boundary_check` and `padding_option` are only for block pointers";
        return Err(Error::invalid(message, "use `mask` and `other`"));
    }
    for parameter in widening {
        if let (Object::Tensor(operand), false) =
            (call.get(parameter), call.ir.ty(pointers).is_scalar())
        {
            let shape = typing::broadcast(&call.ir.shape(pointers), &call.ir.shape(operand))?;
            pointers = call.ir.expand(pointers, &shape)?;
        }
    }
    let shape = call.ir.shape(pointers);
    let mask = call
        .optional("mask", BuiltinCall::mask)?
        .unwrap_or_else(|| call.ir.constant(DType::Bool, 1));
    Ok(Access { pointers, mask: call.ir.expand(mask, &shape)? })
}

fn block_access(call: &mut BuiltinCall, window: &Window) -> Result<Access> {
    if window.kind != WindowKind::BlockPointer {
        return Err(call.wrong(
            "pointer",
            "a pointer",
            "use the descriptor's own `.load` and `.store`",
        ));
    }
    if call.has("mask") || call.has("other") {
        let message = "a block pointer takes no `mask` or `other`";
        return Err(Error::invalid(message, "use `boundary_check` and `padding_option`"));
    }
    let checked =
        call.optional("boundary_check", BuiltinCall::ints)?.unwrap_or_default().into_iter();
    let checked: Vec<_> =
        checked.map(|axis| typing::axis(axis, window.tile.rank())).collect::<Result<_>>()?;
    call.ir.block_at(window, &window.offsets, &checked)
}

fn load(call: &mut BuiltinCall) -> Result<Object> {
    let access = match call.get("pointer") {
        Object::Window(window) => block_access(call, &window)?,
        _ if call.has("other") && !call.has("mask") => {
            return Err(Error::invalid(
                "`tl.load` got `other` without `mask`",
                "add a mask, or remove `other`",
            ));
        }
        _ => plain_access(call, &["mask", "other"])?,
    };
    let padding = call.choice("padding_option", &PADDINGS)?.unwrap_or_default();
    let other = match call.optional("other", BuiltinCall::tensor)? {
        Some(other) => other,
        None => access.padding(&mut call.ir, padding)?,
    };
    let hints = hints(call, ONLY_FOR_STORES)?;
    match (call.get("pointer"), access.load(&mut call.ir, other, hints)?) {
        // Triton's block pointers see bools as `int8`.
        (Object::Window(_), Object::Tensor(bools)) if access.dtype(&call.ir) == DType::Bool => {
            Ok(call.ir.cast(bools, DType::I8).into())
        }
        (_, loaded) => Ok(loaded),
    }
}

fn store(call: &mut BuiltinCall) -> Result<Object> {
    let value = call.tensor("value")?;
    let access = match call.get("pointer") {
        Object::Window(window) => {
            let ty = call.ir.ty(value);
            let as_bytes =
                (ty.element, window.tile.element) == (DType::I8.into(), DType::Bool.into());
            if ty.element != window.tile.element && !as_bytes
                || !ty.is_scalar() && ty.shape != window.tile.shape
            {
                let wanted = format!("a tile of {}", type_name(&window.tile));
                return Err(call.wrong(
                    "value",
                    &wanted,
                    "convert it with `.to(pointer.dtype.element_ty)`",
                ));
            }
            block_access(call, &window)?
        }
        _ => plain_access(call, &[])?,
    };
    let hints = hints(call, ONLY_FOR_LOADS)?;
    access.store(&mut call.ir, value, hints)
}

fn scalars(call: &mut BuiltinCall, parameter: &str) -> Result<Vec<Value>> {
    let role = format!("each item of {}", call.role(parameter));
    call.tensors(parameter)?.into_iter().map(|value| call.ir.scalar(value, &role)).collect()
}

fn make_block_ptr(call: &mut BuiltinCall) -> Result<Object> {
    let base = call.tensor("base")?;
    let lengths = scalars(call, "shape")?;
    let strides = scalars(call, "strides")?;
    let block = call.shape("block_shape")?;
    let offsets = call.get("offsets");
    let mut order = call.ints("order")?;
    order.sort_unstable();
    if !order.into_iter().eq(0..block.len() as i128) {
        return Err(call.wrong(
            "order",
            &format!("an order of {} axes", block.len()),
            "name each axis once",
        ));
    }
    let mut window = call.ir.window(base, lengths, strides, block)?;
    window.offsets = call.ir.window_offsets(&window, &offsets)?;
    Ok(window.into())
}

fn advance(call: &mut BuiltinCall) -> Result<Object> {
    let mut window = match call.get("base") {
        Object::Window(window) if window.kind == WindowKind::BlockPointer => {
            Rc::unwrap_or_clone(window)
        }
        _ => return Err(call.wrong("base", "a block pointer", "move plain pointers with `+`")),
    };
    let steps = call.get("offsets");
    let steps = call.ir.window_offsets(&window, &steps)?;
    for (offset, step) in window.offsets.iter_mut().zip(steps) {
        // An offset that stays the same value need not be carried round a loop.
        if call.ir.literal_bits(step) != Some(0) {
            *offset = call.ir.binary(BinaryOp::Add, *offset, step);
        }
    }
    Ok(window.into())
}

fn make_descriptor(call: &mut BuiltinCall) -> Result<Object> {
    let base = call.tensor("base")?;
    let lengths = scalars(call, "shape")?;
    let strides = scalars(call, "strides")?;
    let block = call.shape("block_shape")?;
    let padding = call.choice("padding_option", &PADDINGS)?;
    let window = call.ir.descriptor(base, lengths, strides, block, padding.unwrap_or_default())?;
    check_layout(call, &window)?;
    Ok(window.into())
}

/// The rules of a descriptor's layout, as far as constants decide them.
fn check_layout(call: &BuiltinCall, window: &Window) -> Result<()> {
    let (dtype, block) = (window.tile.element.storage(), &window.tile.shape);
    let is_aligned =
        |elements: i128| elements % i128::from(DESCRIPTOR_ALIGNMENT / dtype.bytes()) == 0;
    let strides: Vec<_> = call.get("strides").one_or_many().iter().map(Object::as_int).collect();
    let (last, outer) = strides.split_last().expect("a window has an axis");
    let (parameter, wanted) = if block.len() > MAX_DESCRIPTOR_RANK {
        ("shape", "of 1 to 5 dimensions")
    } else if !is_aligned(block[block.len() - 1].into()) {
        ("block_shape", "at least 16 bytes long in its last dimension")
    } else if last.is_some_and(|stride| stride != 1) {
        ("strides", "1 in the last dimension")
    } else if !outer.iter().flatten().all(|&stride| is_aligned(stride)) {
        ("strides", "16-byte aligned in all but the last dimension")
    } else if window.kind == WindowKind::Descriptor(Padding::Nan) && !dtype.is_float() {
        ("padding_option", "'zero' for integers")
    } else {
        return Ok(());
    };
    Err(call.wrong(parameter, wanted, "a tile of pointers takes any layout"))
}

/// The block at `offsets`, or the rows at `x_offsets`; and what lies outside the tensor.
pub fn descriptor_access(call: &mut BuiltinCall) -> Result<(Access, Padding)> {
    let descriptor = call.get("desc");
    let Object::Window(window) = &descriptor else {
        return Err(call.wrong(
            "desc",
            "a tensor descriptor",
            "make one with `tl.make_tensor_descriptor`",
        ));
    };
    let WindowKind::Descriptor(padding) = window.kind else {
        return Err(call.wrong("desc", "a tensor descriptor", "use `tl.load` and `tl.store`"));
    };
    let every_axis: Vec<_> = (0..window.tile.rank()).collect();
    let [offsets, rows, column] =
        ["offsets", "x_offsets", "y_offset"].map(|parameter| call.get(parameter));
    if rows.is_none() {
        let offsets = call.ir.window_offsets(window, &offsets)?;
        return Ok((call.ir.block_at(window, &offsets, &every_axis)?, padding));
    }
    let (rows, column) = (call.ir.window_offset(&rows)?, call.ir.window_offset(&column)?);
    let (&[1, width], 1) = (&window.tile.shape[..], call.ir.ty(rows).rank()) else {
        let message =
            format!("`{}` needs a descriptor of single rows and a vector of offsets", call.name);
        return Err(Error::invalid(message, "make the descriptor with `block_shape=[1, WIDTH]`"));
    };
    let column = call.ir.scalar(column, "`y_offset`")?;
    let columns = call.ir.run_from(column, width);
    Ok((call.ir.elements_at(window, &[rows, columns], &every_axis)?, padding))
}

fn descriptor_load(call: &mut BuiltinCall) -> Result<Object> {
    let (access, padding) = descriptor_access(call)?;
    let other = access.padding(&mut call.ir, padding)?;
    let loaded = access.load(&mut call.ir, other, MemoryHints::default())?;
    match call.get("desc") {
        Object::Window(window) if window.rounds => {
            call.call(&library("_nearest_tf32")?, Arguments::positional(vec![loaded]))
        }
        _ => Ok(loaded),
    }
}

fn descriptor_store(call: &mut BuiltinCall) -> Result<Object> {
    let ((access, _), value) = (descriptor_access(call)?, call.tensor("value")?);
    access.store(&mut call.ir, value, MemoryHints::default())
}
