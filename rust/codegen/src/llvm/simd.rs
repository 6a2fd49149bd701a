//! Builds a function for the host, out of values that are scalars or vectors alike.
//!
//! A scalar stands for a vector that repeats it, and is spread out only where it meets one. So what
//! is the same in every lane is computed once. inkwell's builder has a Rust type for each kind of
//! value, which leaves no room for that; this module uses LLVM's C interface beneath it.

use std::hash::{Hash, Hasher};
use std::ops;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{
    LLVMAtomicOrdering, LLVMFastMathAllowContract, LLVMInlineAsmDialect, LLVMTypeKind,
};
pub use inkwell::llvm_sys::{LLVMAtomicRMWBinOp as Update, LLVMOpcode as Code};
use inkwell::{FloatPredicate, IntPredicate};

use super::context::{Context, Module};

/// Calls LLVM.
macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: every handle comes from an `Emitter`, whose context outlives the values that
        // borrow it. Types are checked by the verifier before any code is made.
        unsafe { $call }
    };
}

pub const ENTRY: &std::ffi::CStr = c"program";
const UNNAMED: *const std::ffi::c_char = c"".as_ptr();
const IN_ORDER: LLVMAtomicOrdering = LLVMAtomicOrdering::LLVMAtomicOrderingSequentiallyConsistent;

/// The type of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int(u32),
    Float(u32),
    Pointer,
}

/// A level of cache, by the number that LLVM's `prefetch` has for it.
#[derive(Clone, Copy)]
pub enum Cache {
    First = 3,
    Second = 2,
}

#[derive(Clone, Copy)]
pub struct Label(LLVMBasicBlockRef);

pub struct Emitter {
    context: LLVMContextRef,
    module: LLVMModuleRef,
    builder: LLVMBuilderRef,
    function: LLVMValueRef,
}

/// A scalar or a vector.
#[derive(Clone, Copy)]
pub struct V<'e> {
    e: &'e Emitter,
    raw: LLVMValueRef,
}

impl Emitter {
    /// The module whose one function `body` fills in. That takes `params` and returns an `i32`.
    pub fn build<'c>(
        context: &'c Context,
        params: &[Kind],
        body: impl FnOnce(&Self),
    ) -> Module<'c> {
        let module = Module::new(context);
        let builder = context.create_builder();
        let mut e = Self {
            context: context.raw(),
            module: module.as_mut_ptr(),
            builder: builder.as_mut_ptr(),
            function: std::ptr::null_mut(),
        };
        let signature = e.signature(Kind::Int(32), params);
        e.function = llvm!(LLVMAddFunction(e.module, ENTRY.as_ptr(), signature));
        e.enter(e.label());
        body(&e);
        module
    }

    fn signature(&self, result: Kind, params: &[Kind]) -> LLVMTypeRef {
        let mut params: Vec<_> = params.iter().map(|&kind| self.ty(kind, 1)).collect();
        llvm!(LLVMFunctionType(self.ty(result, 1), params.as_mut_ptr(), params.len() as u32, 0))
    }

    fn ty(&self, kind: Kind, lanes: u32) -> LLVMTypeRef {
        let lane = llvm!(match kind {
            Kind::Int(bits) => LLVMIntTypeInContext(self.context, bits),
            Kind::Float(16) => LLVMHalfTypeInContext(self.context),
            Kind::Float(32) => LLVMFloatTypeInContext(self.context),
            Kind::Float(_) => LLVMDoubleTypeInContext(self.context),
            Kind::Pointer => LLVMPointerTypeInContext(self.context, 0),
        });
        if lanes == 1 { lane } else { llvm!(LLVMVectorType(lane, lanes)) }
    }

    fn wrap(&self, raw: LLVMValueRef) -> V<'_> {
        V { e: self, raw }
    }

    pub fn param(&self, position: u32) -> V<'_> {
        self.wrap(llvm!(LLVMGetParam(self.function, position)))
    }

    pub fn int(&self, bits: u32, value: u64) -> V<'_> {
        let value = value & (u64::MAX >> (64 - bits));
        self.wrap(llvm!(LLVMConstInt(self.ty(Kind::Int(bits), 1), value, 0)))
    }

    pub fn index(&self, value: u32) -> V<'_> {
        self.int(32, value.into())
    }

    pub fn indices(&self, values: impl IntoIterator<Item = u32>) -> V<'_> {
        let mut lanes: Vec<_> = values.into_iter().map(|value| self.index(value).raw).collect();
        match lanes[..] {
            [only] => self.wrap(only),
            _ => self.wrap(llvm!(LLVMConstVector(lanes.as_mut_ptr(), lanes.len() as u32))),
        }
    }

    pub fn zero(&self, kind: Kind, lanes: u32) -> V<'_> {
        self.wrap(llvm!(LLVMConstNull(self.ty(kind, lanes))))
    }

    /// Calls `llvm.<name>`, overloaded on the types of `types`.
    pub fn intrinsic<'e>(&'e self, name: &str, types: &[V<'e>], args: &[V<'e>]) -> V<'e> {
        let name = format!("llvm.{name}");
        let id = llvm!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        assert_ne!(id, 0, "LLVM has no {name}");
        let mut types: Vec<_> = types.iter().map(|value| value.ty()).collect();
        let callee =
            llvm!(LLVMGetIntrinsicDeclaration(self.module, id, types.as_mut_ptr(), types.len()));
        self.call_as(llvm!(LLVMGlobalGetValueType(callee)), callee, args)
    }

    /// Calls a C function through a pointer.
    pub fn call<'e>(&'e self, callee: V<'e>, result: Kind, args: &[V<'e>]) -> V<'e> {
        let params: Vec<Kind> = args.iter().map(|arg| arg.kind()).collect();
        self.call_as(self.signature(result, &params), callee.raw, args)
    }

    fn call_as(&self, signature: LLVMTypeRef, callee: LLVMValueRef, args: &[V<'_>]) -> V<'_> {
        let mut args: Vec<_> = args.iter().map(|arg| arg.raw).collect();
        let (args, count) = (args.as_mut_ptr(), args.len() as u32);
        self.wrap(llvm!(LLVMBuildCall2(self.builder, signature, callee, args, count, UNNAMED)))
    }

    /// Keeps the compiler from moving or merging accesses across this point, and orders them for
    /// other threads as an acquire and a release do. On x86 that takes no instruction.
    pub fn fence(&self) {
        let order = LLVMAtomicOrdering::LLVMAtomicOrderingAcquireRelease;
        llvm!(LLVMBuildFence(self.builder, order, 0, UNNAMED));
    }

    /// As [`Self::fence`], and also keeps the processor from reordering accesses across it.
    pub fn fence_between_threads(&self) {
        llvm!(LLVMBuildFence(self.builder, IN_ORDER, 0, UNNAMED));
    }

    pub fn label(&self) -> Label {
        Label(llvm!(LLVMAppendBasicBlockInContext(self.context, self.function, UNNAMED)))
    }

    pub fn here(&self) -> Label {
        Label(llvm!(LLVMGetInsertBlock(self.builder)))
    }

    pub fn enter(&self, label: Label) {
        llvm!(LLVMPositionBuilderAtEnd(self.builder, label.0));
    }

    pub fn jump(&self, to: Label) {
        llvm!(LLVMBuildBr(self.builder, to.0));
    }

    pub fn branch(&self, condition: V<'_>, then: Label, otherwise: Label) {
        llvm!(LLVMBuildCondBr(self.builder, condition.raw, then.0, otherwise.0));
    }

    pub fn leave(&self, result: V<'_>) {
        llvm!(LLVMBuildRet(self.builder, result.raw));
    }

    /// Starts the current block with one phi per value that arrives from `from`.
    pub fn phis<'e>(&'e self, values: &[V<'e>], from: Label) -> Vec<V<'e>> {
        let phi = |value: &V<'e>| self.wrap(llvm!(LLVMBuildPhi(self.builder, value.ty(), UNNAMED)));
        let phis: Vec<V> = values.iter().map(phi).collect();
        self.add_incoming(&phis, values, from);
        phis
    }

    pub fn add_incoming(&self, phis: &[V<'_>], values: &[V<'_>], mut from: Label) {
        assert_eq!(phis.len(), values.len());
        for (phi, mut value) in phis.iter().zip(values.iter().copied()) {
            llvm!(LLVMAddIncoming(phi.raw, &raw mut value.raw, &raw mut from.0, 1));
        }
    }
}

/// A value, or a number that takes the kind of the value that it meets.
pub trait Operand<'e> {
    fn beside(self, other: V<'e>) -> V<'e>;
}

impl<'e> Operand<'e> for V<'e> {
    fn beside(self, _: V<'e>) -> V<'e> {
        self
    }
}

impl<'e> Operand<'e> for f64 {
    fn beside(self, other: V<'e>) -> V<'e> {
        other.e.wrap(llvm!(LLVMConstReal(other.e.ty(other.kind(), 1), self)))
    }
}

macro_rules! integer_operands {
    ($($type:ty),*) => {$(
        impl<'e> Operand<'e> for $type {
            fn beside(self, other: V<'e>) -> V<'e> {
                other.e.int(other.bits(), i128::from(self) as u64)
            }
        }
    )*};
}

integer_operands!(i32, u32, u64);

macro_rules! operators {
    ($($trait:ident $method:ident: $integer:ident $float:ident),*) => {$(
        impl<'e, T: Operand<'e>> ops::$trait<T> for V<'e> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(if self.is_float() { Code::$float } else { Code::$integer }, other)
            }
        }
    )*};
}

// On integers, division and the right shift are unsigned.
operators!(
    Add add: LLVMAdd LLVMFAdd, Sub sub: LLVMSub LLVMFSub, Mul mul: LLVMMul LLVMFMul,
    Div div: LLVMUDiv LLVMFDiv, BitAnd bitand: LLVMAnd LLVMAnd, BitOr bitor: LLVMOr LLVMOr,
    BitXor bitxor: LLVMXor LLVMXor, Shl shl: LLVMShl LLVMShl, Shr shr: LLVMLShr LLVMLShr
);

impl ops::Not for V<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ u64::MAX
    }
}

impl PartialEq for V<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for V<'_> {}

impl Hash for V<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

macro_rules! comparisons {
    ($($method:ident: $integer:ident $float:ident),*) => {$(
        pub fn $method(self, other: impl Operand<'e>) -> Self {
            self.compare(IntPredicate::$integer, FloatPredicate::$float, other)
        }
    )*};
}

impl<'e> V<'e> {
    fn ty(self) -> LLVMTypeRef {
        llvm!(LLVMTypeOf(self.raw))
    }

    pub fn lanes(self) -> u32 {
        llvm!(match LLVMGetTypeKind(self.ty()) {
            LLVMTypeKind::LLVMVectorTypeKind => LLVMGetVectorSize(self.ty()),
            _ => 1,
        })
    }

    pub fn kind(self) -> Kind {
        let lane = if self.lanes() > 1 { llvm!(LLVMGetElementType(self.ty())) } else { self.ty() };
        match llvm!(LLVMGetTypeKind(lane)) {
            LLVMTypeKind::LLVMIntegerTypeKind => Kind::Int(llvm!(LLVMGetIntTypeWidth(lane))),
            LLVMTypeKind::LLVMHalfTypeKind => Kind::Float(16),
            LLVMTypeKind::LLVMFloatTypeKind => Kind::Float(32),
            LLVMTypeKind::LLVMDoubleTypeKind => Kind::Float(64),
            _ => Kind::Pointer,
        }
    }

    pub fn bits(self) -> u32 {
        match self.kind() {
            Kind::Int(bits) | Kind::Float(bits) => bits,
            Kind::Pointer => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float(_))
    }

    /// A scalar constant of this kind.
    pub fn like(self, number: impl Operand<'e>) -> Self {
        number.beside(self)
    }

    pub fn spread(self, lanes: u32) -> Self {
        if self.lanes() == lanes {
            return self;
        }
        assert_eq!(self.lanes(), 1, "vectors of different lengths met");
        let first = self.e.zero(self.kind(), lanes).with_lane(0, self);
        first.shuffle(first, (0..lanes).map(|_| 0))
    }

    fn matched<const N: usize>(values: [Self; N]) -> [Self; N] {
        let lanes = values.iter().map(|value| value.lanes()).max().unwrap_or(1);
        values.map(|value| value.spread(lanes))
    }

    pub fn binary(self, code: Code, other: impl Operand<'e>) -> Self {
        let [a, b] = Self::matched([self, other.beside(self)]);
        self.e.wrap(llvm!(LLVMBuildBinOp(self.e.builder, code, a.raw, b.raw, UNNAMED)))
    }

    /// Lets a float operation be fused with its neighbours.
    pub fn contractible(self) -> Self {
        llvm!(if !LLVMIsAInstruction(self.raw).is_null() {
            LLVMSetFastMathFlags(self.raw, LLVMFastMathAllowContract);
        });
        self
    }

    pub fn compare(self, int: IntPredicate, float: FloatPredicate, b: impl Operand<'e>) -> Self {
        let ([a, b], builder) = (Self::matched([self, b.beside(self)]), self.e.builder);
        self.e.wrap(llvm!(match self.is_float() {
            true => LLVMBuildFCmp(builder, float.into(), a.raw, b.raw, UNNAMED),
            false => LLVMBuildICmp(builder, int.into(), a.raw, b.raw, UNNAMED),
        }))
    }

    // `below` and `above` read integers as unsigned, `less` and `greater` as signed.
    comparisons!(
        equals: EQ OEQ, differs: NE UNE, below: ULT OLT, above: UGT OGT, less: SLT OLT,
        greater: SGT OGT
    );

    pub fn is_nan(self) -> Self {
        self.differs(self)
    }

    pub fn select(self, a: Self, b: impl Operand<'e>) -> Self {
        let [on, a, b] = Self::matched([self, a, b.beside(a)]);
        self.e.wrap(llvm!(LLVMBuildSelect(self.e.builder, on.raw, a.raw, b.raw, UNNAMED)))
    }

    /// Calls `llvm.<name>` at this value's type, with `rest` as further arguments.
    pub fn apply(self, name: &str, rest: &[Self]) -> Self {
        let lanes = rest.iter().fold(self.lanes(), |lanes, value| lanes.max(value.lanes()));
        let args: Vec<Self> = [self].iter().chain(rest).map(|arg| arg.spread(lanes)).collect();
        self.e.intrinsic(name, &args[..1], &args)
    }

    /// The lesser of two unsigned integers.
    pub fn at_most(self, limit: impl Operand<'e>) -> Self {
        self.apply("umin", &[limit.beside(self)])
    }

    /// The greater of two unsigned integers.
    pub fn at_least(self, limit: impl Operand<'e>) -> Self {
        self.apply("umax", &[limit.beside(self)])
    }

    /// The number that a constant scalar integer is, read as unsigned.
    pub fn as_constant(self) -> Option<u64> {
        let is_constant = self.lanes() == 1 && !llvm!(LLVMIsAConstantInt(self.raw)).is_null();
        is_constant.then(|| llvm!(LLVMConstIntGetZExtValue(self.raw)))
    }

    /// `self * factor + term`, fused if that is faster.
    pub fn mul_add(self, factor: impl Operand<'e>, term: impl Operand<'e>) -> Self {
        match self.is_float() {
            true => self.apply("fmuladd", &[factor.beside(self), term.beside(self)]),
            false => self * factor + term,
        }
    }

    pub fn cast(self, code: Code, to: Kind) -> Self {
        let to = self.e.ty(to, self.lanes());
        self.e.wrap(llvm!(LLVMBuildCast(self.e.builder, code, self.raw, to, UNNAMED)))
    }

    pub fn bitcast(self, to: Kind) -> Self {
        self.cast(Code::LLVMBitCast, to)
    }

    pub fn to_bits(self) -> Self {
        self.bitcast(Kind::Int(self.bits()))
    }

    pub fn to_float(self) -> Self {
        self.bitcast(Kind::Float(self.bits()))
    }

    /// Truncates or extends an integer.
    pub fn resize(self, bits: u32, signed: bool) -> Self {
        let to = self.e.ty(Kind::Int(bits), self.lanes());
        self.e.wrap(llvm!(LLVMBuildIntCast2(self.e.builder, self.raw, to, signed.into(), UNNAMED)))
    }

    /// Rounds or extends a float.
    pub fn refloat(self, bits: u32) -> Self {
        let to = self.e.ty(Kind::Float(bits), self.lanes());
        self.e.wrap(llvm!(LLVMBuildFPCast(self.e.builder, self.raw, to, UNNAMED)))
    }

    pub fn lane(self, at: impl Operand<'e>) -> Self {
        if self.lanes() == 1 {
            return self;
        }
        let at = at.beside(self.e.index(0));
        self.e.wrap(llvm!(LLVMBuildExtractElement(self.e.builder, self.raw, at.raw, UNNAMED)))
    }

    pub fn with_lane(self, at: u32, value: Self) -> Self {
        let (at, builder) = (self.e.index(at).raw, self.e.builder);
        self.e.wrap(llvm!(LLVMBuildInsertElement(builder, self.raw, value.raw, at, UNNAMED)))
    }

    /// Picks lanes of two vectors laid end to end.
    pub fn shuffle(self, other: Self, lanes: impl IntoIterator<Item = u32>) -> Self {
        let (picks, builder) = (self.e.indices(lanes), self.e.builder);
        assert!(picks.lanes() > 1, "one lane is no vector");
        self.e.wrap(llvm!(LLVMBuildShuffleVector(builder, self.raw, other.raw, picks.raw, UNNAMED)))
    }

    /// A vector of bools as an integer with one bit for each.
    fn packed(self) -> Self {
        let to = self.e.ty(Kind::Int(self.lanes()), 1);
        self.e.wrap(llvm!(LLVMBuildBitCast(self.e.builder, self.raw, to, UNNAMED)))
    }

    /// The same vector of bools, of which LLVM can then prove nothing.
    pub fn opaque(self) -> Self {
        let (e, bits) = (self.e, self.packed().resize(32, false));
        let (signature, tied) = (e.signature(bits.kind(), &[bits.kind()]), "=r,0");
        let dialect = LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
        let (start, length) = (tied.as_ptr().cast(), tied.len());
        let nothing =
            llvm!(LLVMGetInlineAsm(signature, UNNAMED, 0, start, length, 0, 0, dialect, 0));
        let bits = e.call_as(signature, nothing, &[bits]).resize(self.lanes(), false);
        e.wrap(llvm!(LLVMBuildBitCast(e.builder, bits.raw, self.ty(), UNNAMED)))
    }

    pub fn all(self) -> Self {
        self.packed().equals(u64::MAX)
    }

    pub fn any(self) -> Self {
        self.packed().differs(0)
    }

    /// The position of the first true lane.
    pub fn first(self) -> Self {
        let bits = self.packed().resize(32, false);
        self.e.intrinsic("cttz", &[bits], &[bits, self.e.int(1, 0)])
    }

    /// Tells the compiler that this condition nearly always has that value.
    pub fn expect(self, value: bool) -> Self {
        self.apply("expect", &[self.e.int(1, value.into())])
    }

    /// This pointer, moved by an unsigned number of bytes.
    pub fn offset(self, bytes: impl Operand<'e>) -> Self {
        let mut bytes = bytes.beside(self.e.int(64, 0)).resize(64, false).raw;
        let (byte, builder) = (self.e.ty(Kind::Int(8), 1), self.e.builder);
        self.e.wrap(llvm!(LLVMBuildGEP2(builder, byte, self.raw, &raw mut bytes, 1, UNNAMED)))
    }

    pub fn to_pointer(self) -> Self {
        self.cast(Code::LLVMIntToPtr, Kind::Pointer)
    }

    pub fn load(self, kind: Kind, lanes: u32) -> Self {
        let load = llvm!(LLVMBuildLoad2(self.e.builder, self.e.ty(kind, lanes), self.raw, UNNAMED));
        llvm!(LLVMSetAlignment(load, 1));
        self.e.wrap(load)
    }

    pub fn store(self, value: Self) {
        llvm!(LLVMSetAlignment(LLVMBuildStore(self.e.builder, value.raw, self.raw), 1));
    }

    /// Asks for the line at this pointer to be read into a cache. It never faults.
    pub fn prefetch(self, cache: Cache) {
        let [read, locality, data] = [0, cache as u32, 1].map(|it| self.e.index(it));
        self.e.intrinsic("prefetch", &[self], &[self, read, locality, data]);
    }

    /// Updates the integer at this pointer atomically, and gives its old value.
    pub fn update(self, update: Update, value: Self) -> Self {
        let builder = self.e.builder;
        self.e.wrap(llvm!(LLVMBuildAtomicRMW(builder, update, self.raw, value.raw, IN_ORDER, 0)))
    }

    /// Gives the old value.
    pub fn compare_exchange(self, expected: Self, new: Self) -> Self {
        let (builder, old, new) = (self.e.builder, expected.raw, new.raw);
        let pair =
            llvm!(LLVMBuildAtomicCmpXchg(builder, self.raw, old, new, IN_ORDER, IN_ORDER, 0));
        self.e.wrap(llvm!(LLVMBuildExtractValue(builder, pair, 0, UNNAMED)))
    }
}
