//! Gathers what a launch gives by name, and holds it against the signature.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;
use tilecall_runtime::policy::DescriptorLayout;
use tilecall_runtime::{Access, Buffer};

use super::formula::Formula;
use super::interface::{DeclaredArray, Interface, Kind};
use crate::error::list;
use crate::launch::Given;
use crate::{Error, Result, Value, resolve};

/// What a slot holds until it has a value.
const UNSET: i128 = i128::MIN;

pub type BufferList = SmallVec<[Buffer; 16]>;

/// A launch so far. Its builder moves it at every step, so its state is on the heap.
pub struct Gathered<'a> {
    interface: &'a Interface,
    room: Lent,
}

#[derive(Default)]
struct Room {
    slots: Vec<i128>,
    memories: Vec<Memory>,
    grid: Option<[u32; 3]>,
    /// The latest number and the latest array. Most launches give them in order.
    latest: [usize; 2],
    /// The first, which running the launch reports.
    problem: Option<Box<Error>>,
}

/// A thread hands its room on from launch to launch. This has one until it is dropped.
struct Lent(Option<Box<Room>>);

thread_local!(static SPARE: Cell<Option<Box<Room>>> = const { Cell::new(None) });

impl Lent {
    fn new(interface: &Interface) -> Self {
        let mut room = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let Room { slots, memories, grid, latest, problem } = &mut *room;
        slots.clear();
        slots.resize(interface.slots, UNSET);
        memories.clear();
        memories.resize(interface.arrays.len(), Memory::default());
        (*grid, *latest, *problem) = (None, [0; 2], None);
        Self(Some(room))
    }
}

impl Deref for Lent {
    type Target = Room;

    fn deref(&self) -> &Room {
        self.0.as_ref().expect("it has not been dropped")
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut Room {
        self.0.as_mut().expect("it has not been dropped")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        _ = SPARE.try_with(|spare| spare.set(self.0.take()));
    }
}

#[derive(Clone, Copy, Default)]
struct Memory {
    given: Option<Given>,
    is_writable: bool,
    /// In elements.
    offset: usize,
    has_view: bool,
}

impl<'a> Gathered<'a> {
    #[inline]
    pub fn new(interface: &'a Interface) -> Self {
        Self { interface, room: Lent::new(interface) }
    }

    pub fn grid(&self) -> Option<[u32; 3]> {
        self.room.grid
    }

    pub fn slots(&self) -> &[i128] {
        &self.room.slots
    }

    pub fn set(&mut self, name: &str, value: &Value) {
        let numbers = &self.interface.numbers;
        let Some(slot) = find(numbers, &mut self.room.latest[0], |it| is_same(&it.name, name))
        else {
            let known = list(numbers.iter().map(|it| &it.name));
            return self.refuse(format!("`{name}` is not one of its numbers, which are {known}"));
        };
        let number = &numbers[slot];
        let is_retyped = value.dtype.is_some() && value.dtype != number.dtype;
        match number.kind.slot(&value.constant) {
            Some(value) if !is_retyped => self.room.slots[slot] = value,
            _ => {
                let wanted = match number.kind {
                    Kind::Integer => "an integer",
                    Kind::Float => "a float",
                    Kind::Bool => "a bool",
                };
                let got = value.dtype.map_or(value.to_string(), |it| format!("{value} as {it}"));
                let remedy = "the signature's `scalar` gives it another type";
                self.refuse(format!("`{name}` is {wanted}, and got {got}; {remedy}"));
            }
        }
    }

    #[inline]
    pub fn buffer(&mut self, name: &str, given: Given, is_writable: bool) {
        if let Some(at) = self.array(name) {
            let memory = &mut self.room.memories[at];
            (memory.given, memory.is_writable) = (Some(given), is_writable);
        }
    }

    pub fn share(&mut self, name: &str, other: &str) {
        match self.array(other).map(|at| self.room.memories[at]) {
            Some(Memory { given: Some(given), is_writable, .. }) => {
                self.buffer(name, given, is_writable)
            }
            _ => self.refuse(format!("`{other}` has no buffer yet for `{name}` to share")),
        }
    }

    #[inline]
    pub fn offset(&mut self, name: &str, elements: usize) {
        if let Some(at) = self.array(name) {
            self.room.memories[at].offset = elements;
        }
    }

    pub fn view(&mut self, name: &str, dims: &[usize], strides: &[usize]) {
        let Some(at) = self.array(name) else { return };
        let array = &self.interface.arrays[at];
        let rank = array.lengths().len();
        if array.shape.is_none() {
            return self
                .refuse(format!("`{name}` has a view, so the signature must give it a shape"));
        }
        if dims.len() != rank || strides.len() != rank {
            let got = format!("the lengths {dims:?} and the strides {strides:?}");
            return self.refuse(format!("`{name}` has {rank} axes, and got {got}"));
        }
        let slots = &mut self.room.slots[array.first_slot..][..2 * rank];
        for axis in 0..rank {
            (slots[axis], slots[rank + axis]) = (dims[axis] as i128, strides[axis] as i128);
        }
        self.room.memories[at].has_view = true;
    }

    pub fn set_grid(&mut self, lengths: &[usize]) {
        match resolve::grid_of(lengths) {
            Ok(grid) => self.room.grid = Some(grid),
            Err(error) => self.refuse(error.to_string()),
        }
    }

    /// Fills in every slot, and adds the memory of each array to `buffers`.
    pub fn settle(&mut self, buffers: &mut BufferList) -> Result<()> {
        if let Some(problem) = self.room.problem.take() {
            return Err(*problem);
        }
        let Room { slots, memories, .. } = &mut *self.room;
        let (interface, slots) = (self.interface, &mut slots[..]);
        let arrays = || interface.arrays.iter().zip(&*memories);
        arrays().filter(|(_, it)| it.has_view).for_each(|(array, _)| take_lengths(array, slots));
        require_numbers(interface, slots, "`set` it")?;
        for (array, memory) in arrays() {
            settle_layout(interface, array, memory.has_view, slots)?;
            let buffer = memory.buffer(array, slots);
            let buffer = buffer.map_err(|it| Error::invalid(format!("`{}` {it}", array.name)))?;
            if array.padding.is_some() && !buffer.is_empty() {
                let unfit =
                    |it| Error::unfit(&array.name, format_args!("has a descriptor, so {it}"));
                check_descriptor(array, buffer.address, array.layout(slots).1).map_err(unfit)?;
            }
            buffers.push(buffer);
        }
        Ok(())
    }

    /// Refuses a view with a stride that the kernel would not follow. `told` has the slots of those
    /// that it is given.
    pub fn check_strides(&self, told: &[usize]) -> Result<()> {
        let arrays = self.interface.arrays.iter().zip(&self.room.memories);
        for (array, _) in arrays.filter(|(_, memory)| memory.has_view) {
            let mut gaps = uneven_axes(array, &self.room.slots);
            if let Some(axis) = gaps.find(|&axis| !told.contains(&array.stride_slot(axis))) {
                let (name, (dims, strides)) = (&array.name, array.layout(&self.room.slots));
                let problem = format!(
                    "has the lengths {dims:?} and the strides {strides:?}, and the kernel is not \
                     given `{name}.stride({axis})`; pass that, or a dense array"
                );
                return Err(Error::unfit(name, problem));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn array(&mut self, name: &str) -> Option<usize> {
        let arrays = &self.interface.arrays;
        let found = find(arrays, &mut self.room.latest[1], |it| is_same(&it.name, name));
        if found.is_none() {
            self.refuse_array(name);
        }
        found
    }

    #[cold]
    fn refuse_array(&mut self, name: &str) {
        let known = list(self.interface.arrays.iter().map(|it| &it.name));
        self.refuse(format!("`{name}` is not one of its arrays, which are {known}"));
    }

    #[cold]
    fn refuse(&mut self, problem: String) {
        self.room.problem.get_or_insert_with(|| Box::new(Error::invalid(problem)));
    }
}

/// Starts at `latest`, which then is the position that was found.
#[inline(always)]
fn find<T>(items: &[T], latest: &mut usize, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    let mut at = *latest;
    for _ in items {
        if is_it(&items[at]) {
            *latest = at;
            return Some(at);
        }
        at = if at + 1 < items.len() { at + 1 } else { 0 };
    }
    None
}

/// Names are so short that calling `memcmp` takes longer.
#[inline(always)]
fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(|(a, b)| a == b)
}

impl Memory {
    /// Each problem is worded to follow the array's name.
    fn buffer(&self, array: &DeclaredArray, slots: &[i128]) -> Result<Buffer, String> {
        let Given { address: start, dtype, bytes } = self.given.ok_or("has no buffer")?;
        let bytes = bytes.unwrap_or_default() as u64;
        let each = array.dtype.bytes() as u64;
        match dtype {
            Some(dtype) if dtype != array.dtype => {
                return Err(format!("holds {}, and got elements of {dtype}", array.dtype));
            }
            _ if array.is_output() && !self.is_writable => {
                return Err("is written, so give it as an output".into());
            }
            _ if start == 0 && bytes > 0 => return Err("is a null pointer".into()),
            _ => {}
        }
        let access = if array.is_output() { Access::ReadWrite } else { Access::Input };
        let whole = Buffer::contiguous(start, bytes, access);
        let address = start.saturating_add((self.offset as u64).saturating_mul(each));
        let (dims, strides) = array.layout(slots);
        let axes = dims.iter().zip(strides).map(|(&length, &stride)| {
            (length as u64, i64::try_from((stride as u64).saturating_mul(each)).unwrap_or(i64::MAX))
        });
        let buffer = match array.shape {
            Some(_) => Buffer::strided(address, each, axes, access),
            None => Buffer { address, ..whole },
        };
        if buffer.end.max(address) > whole.end {
            let (needed, held) = ((buffer.end.max(address) - start) / each, bytes / each);
            return Err(format!("needs a buffer of {needed} elements, and got {held}"));
        }
        if array.is_zeroed
            && (buffer.start != address || uneven_axes(array, slots).next().is_some())
        {
            return Err(
                "is zeroed, so it must be dense, and have a shape if it has an offset".into()
            );
        }
        Ok(buffer)
    }
}

fn check_descriptor(array: &DeclaredArray, address: u64, strides: &[i128]) -> Result<(), String> {
    let strides: SmallVec<[i64; 5]> = strides.iter().map(|&stride| stride as i64).collect();
    DescriptorLayout::check_base(address)?;
    DescriptorLayout { shape: &[], strides: &strides, block: &[] }
        .check_strides(array.dtype.to_ir())
}

/// The axes along which an array's elements do not lie as a dense one's do.
#[inline]
fn uneven_axes(array: &DeclaredArray, slots: &[i128]) -> impl Iterator<Item = usize> {
    let (dims, strides) = array.layout(slots);
    let (is_empty, mut dense) = (dims.iter().any(|&length| length as u64 == 0), 1_u64);
    (0..dims.len()).rev().filter(move |&axis| {
        let is_uneven = !is_empty && dims[axis] as u64 > 1 && strides[axis] as u64 != dense;
        dense = dense.saturating_mul(dims[axis] as u64);
        is_uneven
    })
}

/// Gives the named lengths that have no value yet those of a view.
#[inline]
fn take_lengths(array: &DeclaredArray, slots: &mut [i128]) {
    for (axis, length) in array.lengths().iter().enumerate() {
        if let Formula::Slot(slot) = *length
            && slots[slot] == UNSET
        {
            slots[slot] = slots[array.first_slot + axis];
        }
    }
}

#[inline]
pub fn require_numbers(interface: &Interface, slots: &[i128], remedy: &str) -> Result<()> {
    match interface.numbers.iter().zip(slots).find(|(_, slot)| **slot == UNSET) {
        Some((number, _)) => {
            Err(Error::invalid(format!("`{}` has no value; {remedy}", number.name)))
        }
        None => Ok(()),
    }
}

/// Holds a view's lengths against the shape, or else fills in those of a dense array.
#[inline(always)]
fn settle_layout(
    interface: &Interface,
    array: &DeclaredArray,
    has_view: bool,
    slots: &mut [i128],
) -> Result<()> {
    let mut dense = 1_u64;
    for (axis, formula) in array.lengths().iter().enumerate().rev() {
        let (slot, value) = (array.first_slot + axis, formula.evaluate(slots));
        let length = value.and_then(|it| u64::try_from(it).ok());
        let Some(length) = length.filter(|&it| !has_view || slots[slot] == it.into()) else {
            return Err(wrong_length(interface, array, axis, slots));
        };
        if !has_view {
            (slots[slot], slots[array.stride_slot(axis)]) = (length.into(), dense.into());
            dense = dense.saturating_mul(length);
        }
    }
    Ok(())
}

#[cold]
fn wrong_length(
    interface: &Interface,
    array: &DeclaredArray,
    axis: usize,
    slots: &[i128],
) -> Error {
    let formula = &array.lengths()[axis];
    let problem = match formula.evaluate(slots) {
        None => "cannot be computed".into(),
        Some(value) if u64::try_from(value).is_err() => format!("is {value}"),
        Some(value) => format!("is {value}, and the array has {}", slots[array.first_slot + axis]),
    };
    let (name, text) = (&array.name, interface.text(formula));
    Error::invalid(format!("axis {axis} of `{name}`, `{text}`, {problem}"))
}

/// The slots for dense inputs with these lengths. A number that no shape names is left with no value.
pub fn slots_for(interface: &Interface, inputs: &[&[usize]]) -> Result<Vec<i128>> {
    if inputs.len() != interface.inputs().count() {
        let names = list(interface.inputs().map(|it| &it.name));
        let given = inputs.len();
        return Err(Error::invalid(format!("it takes the shapes of {names}, and got {given}")));
    }
    let mut gathered = Gathered::new(interface);
    for (array, dims) in interface.inputs().zip(inputs).filter(|(it, _)| it.shape.is_some()) {
        gathered.view(&array.name, dims, &crate::Shape::new(array.dtype, *dims).strides());
    }
    let mut slots = gathered.slots().to_vec();
    gathered.room.problem.take().map_or(Ok(()), |problem| Err(*problem))?;
    interface.inputs().for_each(|array| take_lengths(array, &mut slots));
    for array in &interface.arrays {
        let mut needed = array.lengths().iter().flat_map(Formula::slots);
        if let Some(slot) = needed.find(|&slot| slots[slot] == UNSET) {
            let (name, length) = (&array.name, &interface.numbers[slot].name);
            let problem =
                format!("the shape of `{name}` has `{length}`, which is no input's length");
            return Err(Error::invalid(problem));
        }
        settle_layout(interface, array, array.is_input(), &mut slots)?;
    }
    Ok(slots)
}

/// The slots of a made-up launch on dense arrays, whose integers are all the same.
pub fn sample(interface: &Interface, integer: i128) -> Result<Vec<i128>> {
    let mut slots = vec![UNSET; interface.slots];
    for (slot, number) in slots.iter_mut().zip(&interface.numbers) {
        *slot = match number.kind {
            Kind::Integer => integer,
            Kind::Float => 1_f64.to_bits().into(),
            Kind::Bool => 0,
        };
    }
    interface.arrays.iter().try_for_each(|it| settle_layout(interface, it, false, &mut slots))?;
    Ok(slots)
}
