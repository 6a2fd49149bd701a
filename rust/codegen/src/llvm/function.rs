//! Builds the kernel's entry point. Addresses are plain integers: 64 bits for global memory and 32
//! for shared memory, since every access is inline assembly.
//!
//! LLVM's builder fails only when it is misused, so its errors are bugs here and panic.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::module::Linkage;
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType};
use inkwell::values::{BasicValue, BasicValueEnum, FastMathFlags, FunctionValue, PhiValue};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use tilecall_ir::DType;

use super::{Context, Module, Opcode};

pub type Val<'c> = BasicValueEnum<'c>;
pub type Ty<'c> = BasicTypeEnum<'c>;

const PTX_KERNEL_CONVENTION: u32 = 71;
const GLOBAL_ADDRESS_SPACE: u16 = 1;
const TENSOR_MAP_BYTES: u32 = 128;
const TENSOR_MAP_ALIGNMENT: u64 = 64;

#[derive(Clone, Copy)]
pub enum Parameter {
    Number(DType),
    /// A `CUtensorMap`, passed by value and used where it lies.
    TensorMap,
}

pub struct FunctionBuilder<'c> {
    pub(super) context: &'c Context,
    pub(super) module: Module<'c>,
    pub(super) builder: Builder<'c>,
    pub(super) function: FunctionValue<'c>,
}

pub(super) fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("well-typed LLVM instructions")
}

fn llvm_type(context: &Context, dtype: DType) -> Ty<'_> {
    match (dtype, dtype.bits()) {
        (DType::F16, _) => context.f16_type().into(),
        (DType::BF16, _) => context.bf16_type().into(),
        (DType::F32, _) => context.f32_type().into(),
        (DType::F64, _) => context.f64_type().into(),
        (_, 1) => context.bool_type().into(),
        (_, 8) => context.i8_type().into(),
        (_, 16) => context.i16_type().into(),
        (_, 32) => context.i32_type().into(),
        _ => context.i64_type().into(),
    }
}

macro_rules! binary_methods {
    ($($name:ident: $opcode:ident),*) => {
        $(pub fn $name(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
            self.binary(Opcode::$opcode, a, b)
        })*
    };
}

impl<'c> FunctionBuilder<'c> {
    pub fn new(context: &'c Context, name: &str, params: &[Parameter]) -> Self {
        let module = Module::new(context);
        let types = params.iter().map(|&param| match param {
            Parameter::Number(dtype) => llvm_type(context, dtype).into(),
            Parameter::TensorMap => context.ptr_type(AddressSpace::default()).into(),
        });
        let signature = context.void_type().fn_type(&types.collect::<Vec<_>>(), false);
        let function = module.add_function(name, signature, None);
        for (_, at) in params.iter().zip(0..).filter(|(one, _)| matches!(one, Parameter::TensorMap))
        {
            let kind = Attribute::get_named_enum_kind_id;
            let bytes = context.i8_type().array_type(TENSOR_MAP_BYTES);
            let attributes = [
                context.create_type_attribute(kind("byval"), bytes.into()),
                context.create_enum_attribute(kind("align"), TENSOR_MAP_ALIGNMENT),
                context.create_string_attribute("nvvm.grid_constant", ""),
            ];
            attributes
                .into_iter()
                .for_each(|one| function.add_attribute(AttributeLoc::Param(at), one));
        }
        function.set_call_conventions(PTX_KERNEL_CONVENTION);
        let builder = context.create_builder();
        builder.position_at_end(context.append_basic_block(function, ""));
        Self { context, module, builder, function }
    }

    pub fn set_attribute(&self, key: &str, value: u32) {
        let attribute = self.context.create_string_attribute(key, &value.to_string());
        self.function.add_attribute(AttributeLoc::Function, attribute);
    }

    /// Puts `ptx` before the entry point.
    pub fn set_preamble(&self, ptx: &str) {
        self.module.set_inline_assembly(ptx);
    }

    pub fn params(&self) -> Vec<Val<'c>> {
        self.function.get_params()
    }

    /// fp8 is carried as `i8`.
    pub fn ty(&self, dtype: DType) -> Ty<'c> {
        llvm_type(self.context, dtype)
    }

    pub fn constant(&self, dtype: DType, bits: u64) -> Val<'c> {
        let integer = match dtype {
            DType::F16 | DType::BF16 => DType::U16,
            DType::F32 => DType::U32,
            DType::F64 => DType::U64,
            _ => dtype,
        };
        let value = self.ty(integer).into_int_type().const_int(bits & dtype.mask(), false);
        self.bitcast(value.into(), dtype)
    }

    pub fn u32(&self, value: u32) -> Val<'c> {
        self.constant(DType::U32, value.into())
    }

    pub fn bool(&self, value: bool) -> Val<'c> {
        self.constant(DType::Bool, value.into())
    }

    pub fn f32(&self, value: f32) -> Val<'c> {
        self.constant(DType::F32, value.to_bits().into())
    }

    /// An integer of the type of `like`.
    pub fn like(&self, like: Val<'c>, value: i64) -> Val<'c> {
        let ty = like.into_int_value().get_type();
        ty.const_int(value as u64 & (u64::MAX >> (64 - ty.get_bit_width())), false).into()
    }

    pub fn known(&self, value: Val<'c>) -> Option<u64> {
        value.into_int_value().get_zero_extended_constant()
    }

    pub fn binary(&self, opcode: Opcode, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    binary_methods!(add: Add, sub: Sub, mul: Mul, and: And, or: Or, xor: Xor);

    pub fn add_const(&self, value: Val<'c>, amount: u32) -> Val<'c> {
        if amount == 0 { value } else { self.add(value, self.like(value, amount.into())) }
    }

    pub fn and_const(&self, value: Val<'c>, mask: u32) -> Val<'c> {
        self.and(value, self.like(value, mask.into()))
    }

    /// Shifts left, or for a negative amount logically right.
    pub fn shift(&self, value: Val<'c>, amount: i32) -> Val<'c> {
        let opcode = if amount < 0 { Opcode::LShr } else { Opcode::Shl };
        if amount == 0 {
            value
        } else {
            self.binary(opcode, value, self.like(value, amount.abs().into()))
        }
    }

    /// Both conditions, with constant truth left out so that accesses can drop their guards.
    pub fn both(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        match (self.known(a), self.known(b)) {
            (Some(1), _) => b,
            (_, Some(1)) => a,
            _ => self.and(a, b),
        }
    }

    /// Lets a float operation be fused with its neighbours.
    pub fn contractible(&self, value: Val<'c>) -> Val<'c> {
        if let Some(instruction) = value.as_instruction_value() {
            instruction
                .set_fast_math_flags(FastMathFlags::AllowContract)
                .expect("a float operation");
        }
        value
    }

    pub fn compare(&self, predicate: IntPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (a, b) = (a.into_int_value(), b.into_int_value());
        built(self.builder.build_int_compare(predicate, a, b, "")).into()
    }

    pub fn is_nonzero(&self, value: Val<'c>) -> Val<'c> {
        self.compare(IntPredicate::NE, value, self.like(value, 0))
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (a, b) = (a.into_float_value(), b.into_float_value());
        built(self.builder.build_float_compare(predicate, a, b, "")).into()
    }

    pub fn is_nan(&self, value: Val<'c>) -> Val<'c> {
        self.compare_floats(FloatPredicate::UNO, value, value)
    }

    pub fn select(&self, condition: Val<'c>, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        match self.known(condition) {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => built(self.builder.build_select(condition.into_int_value(), a, b, "")),
        }
    }

    pub fn cast(&self, opcode: Opcode, value: Val<'c>, to: Ty<'c>) -> Val<'c> {
        built(self.builder.build_cast(opcode, value, to, ""))
    }

    pub fn bitcast(&self, value: Val<'c>, to: DType) -> Val<'c> {
        self.cast(Opcode::BitCast, value, self.ty(to))
    }

    pub fn address_of(&self, pointer: Val<'c>) -> Val<'c> {
        self.cast(Opcode::PtrToInt, pointer, self.ty(DType::U64))
    }

    /// Truncates or extends an integer.
    pub fn resize(&self, value: Val<'c>, to: DType, signed: bool) -> Val<'c> {
        let (value, to) = (value.into_int_value(), self.ty(to).into_int_type());
        built(self.builder.build_int_cast_sign_flag(value, to, signed, "")).into()
    }

    pub fn vector_type(&self, element: Ty<'c>, length: usize) -> Ty<'c> {
        match element {
            Ty::FloatType(float) => float.vec_type(length as u32).into(),
            _ => element.into_int_type().vec_type(length as u32).into(),
        }
    }

    pub fn vector(&self, elements: &[Val<'c>]) -> Val<'c> {
        let empty = self.vector_type(elements[0].get_type(), elements.len());
        let mut vector = empty.into_vector_type().get_poison();
        for (&element, at) in elements.iter().zip(0..) {
            let at = self.u32(at).into_int_value();
            vector = built(self.builder.build_insert_element(vector, element, at, ""));
        }
        vector.into()
    }

    pub fn elements(&self, vector: Val<'c>) -> Vec<Val<'c>> {
        let vector = vector.into_vector_value();
        let positions = (0..vector.get_type().get_size()).map(|at| self.u32(at).into_int_value());
        positions.map(|at| built(self.builder.build_extract_element(vector, at, ""))).collect()
    }

    /// The vector that `value` was taken from, its position there, and the vector's length.
    pub fn place_in_vector(&self, value: Val<'c>) -> Option<(Val<'c>, usize, usize)> {
        let vector = operand(value, Opcode::ExtractElement, 0)?;
        let position = self.known(operand(value, Opcode::ExtractElement, 1)?)?;
        Some((vector, position as usize, vector.into_vector_value().get_type().get_size() as usize))
    }

    pub fn is_made_by(&self, value: Val<'c>, opcode: Opcode) -> bool {
        operand(value, opcode, 0).is_some()
    }

    /// The bits of the pair whose upper half this 16-bit `value` was taken from, if it was.
    pub fn word_with_upper_half(&self, value: Val<'c>) -> Option<Val<'c>> {
        let (pair, 1, 2) = self.place_in_vector(value)? else { return None };
        let word =
            operand(pair, Opcode::BitCast, 0).filter(|it| it.get_type() == self.ty(DType::U32));
        Some(word.unwrap_or_else(|| self.cast(Opcode::BitCast, pair, self.ty(DType::U32))))
    }

    pub(super) fn signature(&self, results: &[Ty<'c>], args: &[Val<'c>]) -> FunctionType<'c> {
        let params: Vec<_> = args.iter().map(|arg| arg.get_type().into()).collect();
        match results {
            [] => self.context.void_type().fn_type(&params, false),
            [result] => result.fn_type(&params, false),
            _ => self.context.struct_type(results, false).fn_type(&params, false),
        }
    }

    /// Calls an intrinsic or an external function, declaring it to match.
    pub fn call(&self, name: &str, result: Option<Ty<'c>>, args: &[Val<'c>]) -> Option<Val<'c>> {
        let signature = self.signature(result.as_slice(), args);
        let callee = self.module.get_function(name);
        let callee = callee.unwrap_or_else(|| self.module.add_function(name, signature, None));
        let args: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
        built(self.builder.build_call(callee, &args, "")).try_as_basic_value().basic()
    }

    pub fn call_for(&self, name: &str, result: Ty<'c>, args: &[Val<'c>]) -> Val<'c> {
        self.call(name, Some(result), args).expect("a function with a result")
    }

    /// Calls `llvm.<name>` at the type of its first argument.
    pub fn overloaded(&self, name: &str, args: &[Val<'c>]) -> Val<'c> {
        let ty = args[0].get_type();
        let (lanes, element) = match ty {
            Ty::VectorType(vector) => {
                (format!("v{}", vector.get_size()), vector.get_element_type())
            }
            _ => (String::new(), ty),
        };
        let suffix = match element {
            Ty::IntType(int) => format!("i{}", int.get_bit_width()),
            _ if element == self.ty(DType::BF16) => "bf16".to_owned(),
            _ => format!("f{}", element.into_float_type().get_bit_width()),
        };
        self.call_for(&format!("llvm.{name}.{lanes}{suffix}"), ty, args)
    }

    /// Reads a special register such as `tid.x`.
    pub fn special(&self, register: &str) -> Val<'c> {
        self.call_for(&format!("llvm.nvvm.read.ptx.sreg.{register}"), self.ty(DType::U32), &[])
    }

    /// A generic pointer to a C string.
    pub fn string(&self, text: &str) -> Val<'c> {
        let bytes = self.context.const_string(text.as_bytes(), true);
        let global =
            self.module.add_global(bytes.get_type(), Some(GLOBAL_ADDRESS_SPACE.into()), "text");
        global.set_initializer(&bytes);
        global.set_constant(true);
        global.set_linkage(Linkage::Internal);
        let generic = self.context.ptr_type(AddressSpace::default());
        self.cast(Opcode::AddrSpaceCast, global.as_pointer_value().into(), generic.into())
    }

    /// A generic pointer to a local copy of `fields`, laid out as C would.
    pub fn record(&self, fields: &[Val<'c>]) -> Val<'c> {
        let types: Vec<Ty> = fields.iter().map(Val::get_type).collect();
        let ty = self.context.struct_type(&types, false);
        let at_entry = self.context.create_builder();
        let entry = self.function.get_first_basic_block().expect("an entry block");
        match entry.get_first_instruction() {
            Some(first) => at_entry.position_before(&first),
            None => at_entry.position_at_end(entry),
        }
        let record = built(at_entry.build_alloca(ty, ""));
        for (&field, at) in fields.iter().zip(0..) {
            let place = built(self.builder.build_struct_gep(ty, record, at, ""));
            built(self.builder.build_store(place, field));
        }
        record.into()
    }

    pub fn new_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("a positioned builder")
    }

    pub fn enter(&self, block: BasicBlock<'c>) {
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, to: BasicBlock<'c>) {
        built(self.builder.build_unconditional_branch(to));
    }

    pub fn branch(&self, condition: Val<'c>, then: BasicBlock<'c>, otherwise: BasicBlock<'c>) {
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
    }

    /// Starts the current block with one phi per value that arrives from `from`.
    pub fn phis(&self, values: &[Val<'c>], from: BasicBlock<'c>) -> Vec<Val<'c>> {
        let phis = values.iter().map(|value| built(self.builder.build_phi(value.get_type(), "")));
        let phis: Vec<Val> = phis.map(PhiValue::as_basic_value).collect();
        self.add_incoming(&phis, values, from);
        phis
    }

    pub fn add_incoming(&self, phis: &[Val<'c>], values: &[Val<'c>], from: BasicBlock<'c>) {
        assert_eq!(phis.len(), values.len());
        for (phi, value) in phis.iter().zip(values) {
            let phi = phi.as_instruction_value().and_then(|phi| PhiValue::try_from(phi).ok());
            phi.expect("a phi").add_incoming(&[(value, from)]);
        }
    }

    pub fn finish(&self) {
        built(self.builder.build_return(None));
    }
}

/// An operand of the instruction that makes `value`, if that has this opcode.
fn operand(value: Val<'_>, opcode: Opcode, at: u32) -> Option<Val<'_>> {
    value.as_instruction_value().filter(|it| it.get_opcode() == opcode)?.get_operand(at)?.value()
}
