//! The decisions that make a case.
//!
//! The generator asks a [`Chooser`] for every decision, and gets it either from a seed or from a
//! record. Any record gives a valid kernel, so a failure is shrunk by editing its record. A record
//! is a tree with a node for each expression and statement: in a flat list, an edit would shift
//! every later decision. A missing decision is 0, which always means the simplest option.

use std::fmt::{self, Write};
use std::vec::IntoIter;

/// SplitMix64. Seeds must mean the same for ever, which no library promises.
pub struct Rng(pub u64);

impl Rng {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len() as u64) as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    pub draws: Vec<u32>,
    pub children: Vec<Choices>,
}

const OPEN: char = '_';
const CLOSE: char = '.';

impl Choices {
    /// Reads what `Display` writes: each draw in base 26, its last digit a lower-case letter and
    /// any others upper-case, and each child between `_` and `.`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut open, mut high) = (vec![Self::default()], 0u32);
        for letter in text.chars() {
            let with_digit =
                |zero: char| high.checked_mul(26)?.checked_add(letter as u32 - zero as u32);
            match letter {
                'A'..='Z' => high = with_digit('A')?,
                'a'..='z' => {
                    open.last_mut()?.draws.push(with_digit('a')?);
                    high = 0;
                }
                OPEN => open.push(Self::default()),
                CLOSE => {
                    let child = open.pop()?;
                    open.last_mut()?.children.push(child);
                }
                _ => return None,
            }
        }
        open.pop().filter(|_| open.is_empty() && high == 0)
    }
}

impl fmt::Display for Choices {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &draw in &self.draws {
            for place in (0..=draw.max(1).ilog(26)).rev() {
                let zero = if place == 0 { b'a' } else { b'A' };
                out.write_char(char::from(zero + (draw / 26u32.pow(place) % 26) as u8))?;
            }
        }
        self.children.iter().try_for_each(|child| write!(out, "{OPEN}{child}{CLOSE}"))
    }
}

struct Frame {
    draws: IntoIter<u32>,
    children: IntoIter<Choices>,
    made: Choices,
}

impl From<Choices> for Frame {
    fn from(Choices { draws, children }: Choices) -> Self {
        Self { draws: draws.into_iter(), children: children.into_iter(), made: Choices::default() }
    }
}

pub struct Chooser {
    /// Absent when a record is replayed.
    rng: Option<Rng>,
    current: Frame,
    parents: Vec<Frame>,
}

impl Chooser {
    pub fn seeded(seed: u64) -> Self {
        Self { rng: Some(Rng(Rng(seed).bits())), ..Self::replaying(Choices::default()) }
    }

    pub fn replaying(choices: Choices) -> Self {
        Self { rng: None, current: choices.into(), parents: Vec::new() }
    }

    /// The decisions as they were really made.
    pub fn finish(self) -> Choices {
        trimmed(self.current.made)
    }

    pub fn enter(&mut self) {
        let child = self.current.children.next().unwrap_or_default();
        self.parents.push(std::mem::replace(&mut self.current, child.into()));
    }

    pub fn leave(&mut self) {
        let parent = self.parents.pop().expect("a node was entered");
        let child = std::mem::replace(&mut self.current, parent);
        self.current.made.children.push(trimmed(child.made));
    }

    /// Whether a list goes on. Each item must be one child of a node that holds only the list.
    pub fn more(&mut self, percent: u32) -> bool {
        match &mut self.rng {
            Some(rng) => rng.below(100) < percent.into(),
            None => self.current.children.len() > 0,
        }
    }

    /// A position with a non-zero weight. The record holds the position, so it keeps its meaning
    /// when weights change or options are appended.
    pub fn weighted(&mut self, weights: &[u32]) -> usize {
        let offered = |at: &usize| weights.get(*at).is_some_and(|&weight| weight > 0);
        let position = match &mut self.rng {
            Some(rng) => {
                let ticket = rng.below(weights.iter().sum::<u32>().into()) as u32;
                let mut passed = 0;
                weights.iter().position(|weight| {
                    passed += weight;
                    ticket < passed
                })
            }
            None => self.current.draws.next().map(|draw| draw as usize).filter(offered),
        };
        let position = position.or_else(|| (0..weights.len()).find(offered)).expect("an option");
        self.current.made.draws.push(position as u32);
        position
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        let draw = match &mut self.rng {
            Some(rng) => rng.below(limit.into()) as u32,
            None => self.current.draws.next().unwrap_or(0).min(limit - 1),
        };
        self.current.made.draws.push(draw);
        draw
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.weighted(&[100 - percent, percent]) == 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len() as u32) as usize].clone()
    }

    /// One of `options`, each after its weight.
    pub fn among<T: Clone>(&mut self, options: &[(u32, T)]) -> T {
        let weights: Vec<u32> = options.iter().map(|option| option.0).collect();
        options[self.weighted(&weights)].1.clone()
    }
}

fn trimmed(mut choices: Choices) -> Choices {
    while choices.draws.pop_if(|draw| *draw == 0).is_some() {}
    choices
}
