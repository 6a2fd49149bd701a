//! Loads, stores, prefetches and asynchronous copies from global memory.

use tilecall_ir::{CacheModifier, Eviction};

use super::control::branch;
use super::shared::{Address, SharedTile, addresses};
use super::threads::Thread;
use super::tile::Tile;
use super::words::{Words, pack, unpack};
use crate::gpu::ir::{Access, Caching};
use crate::layout::{VECTOR_BYTES, subsets};
use crate::llvm::{Val, operands};

/// The adjacent elements that one instruction accesses.
pub struct Vector<'c> {
    /// The first one's index in thread 0.
    pub index: u32,
    pub address: Address<'c>,
    /// Whether all of them are on.
    pub mask: Val<'c>,
}

/// Splits an access into vectors. `args` starts with its addresses and its mask.
pub fn vectors<'c>(access: &Access, args: &[Tile<'c>]) -> Vec<Vector<'c>> {
    let (addresses, mask, run) = (&args[0], &args[1], access.contiguous);
    let vector = |index: u32| {
        let along = (index & run) >> run.trailing_zeros().min(31);
        let (mut first, mut offset) = (index & !run, along * access.element_bytes);
        for (&distance, at) in access.distances.unwrap_or_default().iter().zip(0..) {
            if distance != 0 && index >> at & 1 == 1 {
                (first, offset) = (first ^ 1 << at, offset + distance);
            }
        }
        let address = (addresses.at(first), offset);
        Vector { index, address, mask: mask.at(index | access.vector) }
    };
    access.layout.without(access.vector).indices().map(vector).collect()
}

/// Whether the mask ends inside one of the thread's vectors, unless it cannot.
fn has_cut<'c>(
    f: &Thread<'c>,
    access: &Access,
    vectors: &[Vector<'c>],
    mask: &Tile<'c>,
) -> Option<Val<'c>> {
    (access.vector & mask.layout.regs != 0).then_some(())?;
    let is_cut = |vector: &Vector<'c>| f.xor(mask.at(vector.index), vector.mask);
    vectors.iter().map(is_cut).reduce(|any, one| f.or(any, one))
}

/// A vector's elements, which are on only if the whole is not.
fn singly<'c>(
    f: &Thread<'c>,
    access: &Access,
    vector: &Vector<'c>,
    mask: &Tile<'c>,
) -> Vec<Vector<'c>> {
    let (address, offset) = vector.address;
    let element = |(at, position): (u32, u32)| Vector {
        index: vector.index | at,
        address: (address, offset + position * access.element_bytes),
        mask: f.xor(mask.at(vector.index | at), vector.mask),
    };
    subsets(access.vector).zip(0..).map(element).collect()
}

pub fn load<'c>(
    f: &Thread<'c>,
    access: &Access,
    caching: Caching,
    args: &[Tile<'c>],
) -> Vec<Val<'c>> {
    let (layout, other) = (access.layout, &args[2]);
    let reads = if caching.volatile { f.owns(&layout) } else { f.bool(true) };
    let words = Words::new(other.dtype, 1 << access.vector.count_ones());
    let name = format!("ld{}", qualifiers(caching, access.reach == 0 && !caching.pinned));
    let load = |words: Words, (address, offset): Address<'c>, mask, otherwise: &[Val<'c>]| {
        let (suffix, count) = (words.suffix(), words.count);
        let text = format!("{name}{suffix} {}, [${count}+{offset}];", operands(0..count));
        f.guarded(f.both(reads, mask), &text, otherwise, &[address])
    };
    let vectors = vectors(access, args);
    let filler = |is_cut: bool| {
        let element = |Vector { index, address, mask }| {
            let single = Words::new(other.dtype, 1);
            unpack(f, &load(single, address, mask, &other.words(f, index, 0)), single)[0]
        };
        let vector = |vector: &Vector<'c>| match is_cut {
            true => {
                let elements = singly(f, access, vector, &args[1]).into_iter().map(element);
                pack(f, &Vec::from_iter(elements), other.dtype)
            }
            false => other.words(f, vector.index, access.vector),
        };
        vectors.iter().flat_map(vector).collect()
    };
    // The rare elements come first, so that nothing here waits for the vectors.
    let filler = match has_cut(f, access, &vectors, &args[1]) {
        Some(has_cut) => branch(f, has_cut, filler),
        None => filler(false),
    };
    let mut regs = other.spread(&layout);
    for (&Vector { index, address, mask }, otherwise) in
        vectors.iter().zip(filler.chunks(words.count))
    {
        let loaded = load(words, address, mask, otherwise);
        for (at, x) in subsets(access.vector).zip(unpack(f, &loaded, words)) {
            regs[layout.register(index | at)] = x;
        }
    }
    regs
}

pub fn store<'c>(f: &Thread<'c>, access: &Access, caching: Caching, args: &[Tile<'c>]) {
    let (values, owns) = (&args[2], f.owns(&access.layout));
    let store = |&Vector { index, address: (address, offset), mask }: &Vector<'c>, along: u32| {
        let words = Words::new(values.dtype, 1 << along.count_ones());
        let name = format!("st{}{}", qualifiers(caching, false), words.suffix());
        let text = format!("{name} [$0+{offset}], {};", operands(1..1 + words.count));
        let inputs = [vec![address], values.words(f, index, along)].concat();
        f.guarded(f.both(owns, mask), &text, &[], &inputs);
    };
    let vectors = vectors(access, args);
    vectors.iter().for_each(|vector| store(vector, access.vector));
    if let Some(has_cut) = has_cut(f, access, &vectors, &args[1]) {
        let elements = vectors.iter().flat_map(|vector| singly(f, access, vector, &args[1]));
        f.only_if(has_cut, || elements.for_each(|element| store(&element, 0)));
    }
}

pub fn prefetch<'c>(f: &Thread<'c>, access: &Access, args: &[Tile<'c>]) {
    let owns = f.owns(&access.layout);
    for Vector { address: (address, offset), mask, .. } in vectors(access, args) {
        let text = format!("prefetch.global.L2 [$0+{offset}];");
        f.guarded(f.both(owns, mask), &text, &[], &[address]);
    }
}

pub fn copy_async<'c>(f: &Thread<'c>, access: &Access, to: &SharedTile<'c>, args: &[Tile<'c>]) {
    let bytes = access.element_bytes << access.vector.count_ones();
    let level = if bytes == VECTOR_BYTES { "cg" } else { "ca" };
    let owns = f.owns(&access.layout);
    let address_of = addresses(f, to, &access.layout.threads, None);
    for vector in vectors(access, args) {
        let ((target, at), (source, from)) = (address_of(vector.index), vector.address);
        let copy = format!("cp.async.{level}.shared.global [$0+{at}], [$1+{from}], {bytes}");
        let varying = access.vector & args[1].layout.regs;
        let part = f.u32(bytes >> varying.count_ones());
        let parts =
            subsets(varying).map(|at| f.select(args[1].at(vector.index | at), part, f.u32(0)));
        let read = parts.reduce(|sum, part| f.add(sum, part)).expect("an element");
        if f.known(read) == Some(bytes.into()) {
            f.guarded(owns, &format!("{copy};"), &[], &[target, source]);
        } else {
            // What is not read is filled with zeros.
            f.guarded(owns, &format!("{copy}, $2;"), &[], &[target, source, read]);
        }
    }
}

/// PTX takes a cache operator or an eviction priority, never both, and neither with `volatile`.
fn qualifiers(caching: Caching, is_constant: bool) -> String {
    let constant = if is_constant { ".nc" } else { "" };
    match (caching.volatile, caching.cache, caching.eviction) {
        (true, ..) => ".volatile.global".to_owned(),
        (_, Some(cache), _) => {
            let operator = match cache {
                CacheModifier::Ca => "ca",
                CacheModifier::Cg => "cg",
                CacheModifier::Cs => "cs",
                CacheModifier::Cv => "cv",
                CacheModifier::Wb => "wb",
                CacheModifier::Wt => "wt",
            };
            format!(".global.{operator}")
        }
        (_, _, Some(Eviction::First)) => format!(".global{constant}.L1::evict_first"),
        (_, _, Some(Eviction::Last)) => format!(".global{constant}.L1::evict_last"),
        _ => format!(".global{constant}"),
    }
}
