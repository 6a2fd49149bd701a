//! A kernel that is ready to launch.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use tilecall_ir::{Element, Kernel, Op};
use tilecall_passes::{
    Effects, LONG_ARRAY_ELEMENTS, PointerOrigins, Predicated, Speculations, widen_offsets,
};

use crate::process::hold_off_forks;
use crate::{Arg, Digest, Error};

/// A verified kernel. Clones share it. Make it once and keep it: launches do not look at the IR.
#[derive(Clone, Debug)]
pub struct Program(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    kernel: Kernel,
    digest: Digest,
    params: Vec<ParamUse>,
    effects: Effects,
    follows_foreign_addresses: bool,
    /// Whether every launch gets 64-bit offsets, for arrays whose lengths it cannot know.
    is_always_wide: bool,
    keeps_to_its_arguments: bool,
    /// Found by the first launch that needs code.
    speculations: OnceLock<Speculations>,
    trial_form: OnceLock<TrialForm>,
    /// This program with 64-bit offsets, if that differs. Made by the first launch on a long array.
    widened: OnceLock<Option<Program>>,
    /// The digest of the program that this is the widened form of.
    narrow: OnceLock<Digest>,
    /// 0 until it is measured.
    stored_bytes: AtomicUsize,
}

/// What a launch needs to know about one parameter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ParamUse {
    pub element: Element,
    pub specialize: bool,
    /// Some store may reach the argument's memory, if only through an address made from an integer.
    pub may_be_written: bool,
    /// Some store's pointer is derived from this parameter.
    pub stored_through: bool,
    /// An array of this many bytes cannot be indexed in 32 bits.
    long_bytes: u64,
    pub may_be_accessed: bool,
    /// The bits that its type has.
    mask: u64,
    /// The one of those that is its sign, if any.
    sign: u64,
}

impl ParamUse {
    /// What the kernel receives.
    #[inline]
    pub fn bits(&self, arg: &Arg) -> u64 {
        match arg {
            Arg::Scalar(bits) => bits & self.mask,
            Arg::Buffer(buffer) => buffer.address,
        }
    }

    /// The integer or the address that the kernel receives.
    #[inline]
    pub fn value(&self, arg: &Arg) -> i128 {
        i128::from(self.bits(arg) ^ self.sign) - i128::from(self.sign)
    }
}

/// What a GPU can run, to time a program and write nothing outside its arguments.
#[derive(Debug)]
pub(crate) enum TrialForm {
    Itself,
    Predicated(Program),
    None,
}

impl Program {
    pub fn new(kernel: Kernel) -> Result<Self, Error> {
        tilecall_ir::verify(&kernel).map_err(|error| Error::Invalid(error.to_string()))?;
        let origins = PointerOrigins::new(&kernel);
        let effects = Effects::new(&kernel, &origins);
        let written = origins.written();
        let params = kernel.params().iter().enumerate().map(|(position, param)| {
            let element = kernel.ty(param.value).element;
            let may_be_written = element.pointee().is_some() && written.may_be(position);
            let stored_through = effects.by_pointer(position).writes();
            let long_bytes = long_bytes(element);
            let storage = element.storage();
            ParamUse {
                element,
                specialize: param.specialize,
                may_be_written,
                stored_through,
                long_bytes,
                may_be_accessed: may_be_written || !effects.of(position).is_none(),
                mask: storage.mask(),
                sign: u64::from(storage.is_signed()) << (storage.bits() - 1),
            }
        });
        let mut params: Vec<_> = params.collect();
        for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
            if inst.op == Op::Bitcast {
                let recast = long_bytes(kernel.ty(inst.result()).element);
                for &param in origins.of(inst.operand()).params() {
                    params[param].long_bytes = params[param].long_bytes.min(recast);
                }
            }
        }

        let makes_pointers = has_bitcast(&kernel, [false, true]);
        let exposes_pointers = has_bitcast(&kernel, [true, false]);

        // The printed form has everything but these flags.
        let flags: Vec<bool> = params.iter().map(|param| param.specialize).collect();
        let digest = Digest::of(format!("{flags:?}{kernel}").as_bytes());
        Ok(Self(Arc::new(Shared {
            follows_foreign_addresses: makes_pointers && !exposes_pointers,
            is_always_wide: makes_pointers,
            keeps_to_its_arguments: keeps_to_its_arguments(&kernel, &origins),
            kernel,
            digest,
            params,
            effects,
            speculations: OnceLock::new(),
            trial_form: OnceLock::new(),
            widened: OnceLock::new(),
            narrow: OnceLock::new(),
            stored_bytes: AtomicUsize::new(0),
        })))
    }

    pub fn kernel(&self) -> &Kernel {
        &self.0.kernel
    }

    /// A hash of the kernel's structure. Source locations do not count.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// Whether the kernel may write to the memory behind the parameter at this position.
    pub fn may_write(&self, param: usize) -> bool {
        self.0.params.get(param).is_some_and(|param| param.may_be_written)
    }

    pub(crate) fn may_access(&self, param: usize) -> bool {
        self.0.params[param].may_be_accessed
    }

    /// Whether the kernel reads, stores to or accumulates into each parameter's memory.
    pub fn effects(&self) -> &Effects {
        &self.0.effects
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.kernel.name
    }

    pub(crate) fn params(&self) -> &[ParamUse] {
        &self.0.params
    }

    #[inline]
    pub(crate) fn speculations(&self) -> &Speculations {
        self.0.speculations.get().unwrap_or_else(|| {
            let _whole = hold_off_forks();
            self.0.speculations.get_or_init(|| Speculations::new(&self.0.kernel))
        })
    }

    pub(crate) fn trial_form(&self) -> &TrialForm {
        if self.keeps_to_its_arguments() && !self.0.effects.by_address().writes() {
            return &TrialForm::Itself;
        }
        self.0.trial_form.get().unwrap_or_else(|| {
            let _whole = hold_off_forks();
            self.0.trial_form.get_or_init(|| {
                if self.needs_its_own_arguments() {
                    return TrialForm::None;
                }
                match tilecall_passes::predicate_foreign_writes(&self.0.kernel) {
                    Predicated::Unchanged => TrialForm::Itself,
                    Predicated::Kernel(kernel) => TrialForm::Predicated(
                        Self::new(*kernel).expect("predication keeps a kernel sound"),
                    ),
                    Predicated::Impossible => TrialForm::None,
                }
            })
        })
    }

    /// Whether a trial on a copy of the arguments could go astray.
    pub(crate) fn needs_its_own_arguments(&self) -> bool {
        self.follows_foreign_addresses() && tilecall_passes::may_reread_arguments(self.kernel())
    }

    /// Whether some array that the launch reaches may be too long for 32-bit offsets.
    #[inline]
    pub(crate) fn has_long_array(&self, args: &[Arg]) -> bool {
        self.0.is_always_wide || self.has_long_argument(args)
    }

    #[inline]
    pub(crate) fn has_long_argument(&self, args: &[Arg]) -> bool {
        args.iter().zip(&self.0.params).any(|(arg, param)| {
            arg.buffer().is_some_and(|buffer| buffer.bytes() as u64 >= param.long_bytes)
        })
    }

    /// The program to run on these arguments: this one, or the same with 64-bit offsets.
    #[inline]
    pub fn with_fitting_offsets(&self, args: &[Arg]) -> &Self {
        if self.has_long_array(args) { self.with_wide_offsets() } else { self }
    }

    /// The digest of the program that this is the form with 64-bit offsets of.
    pub(crate) fn narrow_digest(&self) -> Option<Digest> {
        self.0.narrow.get().copied()
    }

    pub(crate) fn with_wide_offsets(&self) -> &Self {
        let widened = self.0.widened.get().unwrap_or_else(|| {
            let _whole = hold_off_forks();
            self.0.widened.get_or_init(|| {
                let kernel = widen_offsets(&self.0.kernel)?;
                let program = Self::new(kernel).expect("widening keeps a kernel valid");
                program.0.widened.get_or_init(|| None);
                program.0.narrow.get_or_init(|| self.digest());
                Some(program)
            })
        });
        widened.as_ref().unwrap_or(self)
    }

    /// The bytes that the kernel takes in a call description.
    pub(crate) fn stored_bytes(&self, measure: impl Fn(&Kernel) -> usize) -> usize {
        let bytes = &self.0.stored_bytes;
        if bytes.load(Ordering::Relaxed) == 0 {
            bytes.store(measure(&self.0.kernel), Ordering::Relaxed);
        }
        bytes.load(Ordering::Relaxed)
    }

    /// Whether the kernel makes pointers from integers that cannot have come from its own
    /// pointers, as when it reads a table of addresses.
    pub(crate) fn follows_foreign_addresses(&self) -> bool {
        self.0.follows_foreign_addresses
    }

    /// Whether the kernel reaches memory only through its arguments' own pointers.
    pub fn keeps_to_its_arguments(&self) -> bool {
        self.0.keeps_to_its_arguments
    }
}

/// An address that is held as an integer counts bytes.
fn long_bytes(pointer: Element) -> u64 {
    LONG_ARRAY_ELEMENTS * pointer.pointee().map_or(1, |dtype| u64::from(dtype.bytes()))
}

/// Whether the kernel has a bitcast whose operand and result are pointers, or not, as given.
fn has_bitcast(kernel: &Kernel, are_pointers: [bool; 2]) -> bool {
    let is_pointer = |value| kernel.ty(value).element.pointee().is_some();
    kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]).any(|inst| {
        inst.op == Op::Bitcast && [inst.operand(), inst.result()].map(is_pointer) == are_pointers
    })
}

fn keeps_to_its_arguments(kernel: &Kernel, origins: &PointerOrigins) -> bool {
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let mut used = insts.filter(|inst| !inst.op.is_pure()).flat_map(|inst| &inst.args);
    used.all(|&value| !origins.of(value).is_unknown())
}
