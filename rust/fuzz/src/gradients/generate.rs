//! Random kernels on `float64` that are smooth almost everywhere, and have no race.
//!
//! Every tile is square and of one size, so any expression fits anywhere. An array is a row of such
//! tiles, and no longer than its accesses need, so that owners often cover it.

use std::fmt::Write;

use crate::choices::Rng;

const HEADER: &str = "import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d

@triton.jit
def times(a, b):
    return a * b

@triton.jit
def log_add(a, b):
    if a > b:
        return a + tl.log(1 + tl.exp(b - a))
    return b + tl.log(1 + tl.exp(a - b))
";

/// `@` stands for any expression, and `#` for a mask.
const OPERATIONS: [&str; 30] = [
    "(@ + @)",
    "(@ - @)",
    "(@ * @)",
    "tl.fma(@, @, @)",
    "(@ / (1.5 + tl.cos(@)))",
    "tl.exp2(tl.sin(@))",
    "tl.log(1.1 + tl.abs(@))",
    "tl.rsqrt(2 + tl.erf(@))",
    "tl.sigmoid(@)",
    "libdevice.tanh(@)",
    "libdevice.atan2(@, 2 + tl.sin(@))",
    "tl.maximum(@, @ + 0.1371)",
    "(tl.floor(@ + 0.3137) * @)",
    "tl.where(@ > 0.3137, @, @)",
    "tl.where(#, @, @)",
    "tl.trans(@)",
    "tl.flip(@, 0)",
    "(tl.dot(@, @) / N)",
    "(tl.dot(@, tl.trans(@), @) / N)",
    "(tl.sum(@, 0)[None, :] * @ / N)",
    "(tl.max(@, 1)[:, None] + @)",
    "(tl.min(@, 1, return_indices=True)[0][None, :] * @)",
    "(tl.reduce(1 + tl.sin(@) / 4, 0, times)[:, None] * @)",
    "(tl.cumsum(@, 1, reverse=True) / N)",
    "tl.associative_scan((tl.sin(@), @), 0, compose)[1]",
    "tl.associative_scan(tl.sin(@), 1, log_add, reverse=True)",
    "tl.sort(@ + 0.0137 * c, descending=True)",
    "tl.gather(@, (r * c + pid) % N, 0)",
    "tl.softmax(@, 1)",
    "(@[1, :][None, :] * @)",
];

const MASKS: [&str; 6] = [
    "r < N - 1",
    "c >= 1",
    "(r < N - pid) & (c < 3)",
    "(r + c) % 3 != 0",
    "r >= c",
    "flat < 5 + pid",
];

/// Offsets within a tile that reach each element once, and then some that do not.
const ORDERS: [&str; 8] = [
    "flat",
    "flat",
    "c * N + r",
    "N * N - 1 - flat",
    "0 * r + c",
    "(flat * flat) % (N * N)",
    "(r + pid // 4) % (N - 1) * N + c",
    "tl.load(index + r) % N * N + c",
];
const EXACT_ORDERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    /// An array that starts as zeros, in which each program has tiles of its own.
    Output,
    /// An input and an output, in which each program has a tile of its own.
    State,
    /// An output, and maybe an input, that any program adds to.
    Sum {
        is_input: bool,
    },
}

pub struct Array {
    pub name: String,
    pub role: Role,
    pub elements: usize,
}

pub struct Sample {
    pub source: String,
    pub grid: [usize; 2],
    /// The kernel's parameters, after `index`, which points to integers in `0..3`.
    pub arrays: Vec<Array>,
}

pub const INDICES: usize = 8;

pub fn generate(rng: &mut Rng) -> Sample {
    let (side, grid) =
        (rng.pick(&[2, 4, 4, 8]), rng.pick(&[[1, 1], [2, 1], [3, 1], [2, 2], [1, 3], [3, 2]]));
    let (body, arrays, variables) = (String::new(), Vec::new(), Vec::new());
    let programs = grid[0] * grid[1];
    let mut it = Generator {
        rng,
        side,
        programs,
        body,
        arrays,
        variables,
        loops: Vec::new(),
        depth: 1,
        names: 0,
    };
    let is_persistent = it.chance(15);
    if !is_persistent && it.chance(15) {
        it.line("if pid == 1: return");
    }
    for _ in 0..1 + it.rng.below(3) {
        it.statement();
    }
    it.store();
    let mut grid = grid;
    if is_persistent {
        let body = String::from_iter(it.body.lines().map(|line| format!("    {line}\n")));
        let step = "tl.num_programs(0) * tl.num_programs(1)";
        let head =
            format!("pid -= {step}\n    for tile in range(pid + {step}, {programs}, {step})");
        let next = if it.chance(50) { "pid = tile".into() } else { format!("pid += {step}") };
        it.body = format!("    {head}:\n        {next}\n{body}");
        grid = it.rng.pick(&[[1, 1], [2, 1], [2, 2]]);
    }
    let params = Vec::from_iter(it.arrays.iter().map(|array| array.name.as_str())).join(", ");
    let source = format!(
        "{HEADER}\n@triton.jit\ndef sample(index, {params}):
    N: tl.constexpr = {side}
    pid = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    r, c = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    flat, zeros = r * N + c, tl.zeros([N, N], tl.float64)\n{}",
        it.body
    );
    Sample { source, grid, arrays: it.arrays }
}

/// No loop runs more often.
const TRIPS: usize = 3;

struct Generator<'a> {
    rng: &'a mut Rng,
    side: usize,
    programs: usize,
    body: String,
    arrays: Vec<Array>,
    /// The tiles that are in scope.
    variables: Vec<String>,
    /// The counter of each enclosing loop, which is in `0..TRIPS`.
    loops: Vec<String>,
    depth: usize,
    names: usize,
}

impl Generator<'_> {
    fn chance(&mut self, percent: u64) -> bool {
        self.rng.below(100) < percent
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// Writes a line, with its `@`s and `#`s filled in.
    fn line(&mut self, text: &str) {
        let text = self.fill(text, 2);
        writeln!(self.body, "{}{text}", "    ".repeat(self.depth)).expect("a string has room");
    }

    fn fill(&mut self, template: &str, depth: u32) -> String {
        let parts = template.chars().map(|letter| match letter {
            '@' => self.expression(depth),
            '#' => format!("({})", self.rng.pick(&MASKS)),
            _ => letter.to_string(),
        });
        parts.collect()
    }

    /// A new array or an old one, with at least this many tiles.
    fn array(&mut self, role: Role, tiles: usize, reuse: u64) -> String {
        let elements = tiles * self.side * self.side;
        let is_reused = self.chance(reuse);
        if let Some(array) = self.arrays.iter_mut().rfind(|it| is_reused && it.role == role) {
            array.elements = array.elements.max(elements);
            return array.name.clone();
        }
        let name = self.name("a");
        self.arrays.push(Array { name: name.clone(), role, elements });
        name
    }

    /// The number of a tile, and how many there may be.
    fn any_tile(&mut self) -> (String, usize) {
        let (programs, trip) = (self.programs, self.loops.last().map_or("0", String::as_str));
        let trips = if self.loops.is_empty() { 1 } else { TRIPS };
        match self.rng.below(8) {
            0 => ("pid".into(), programs),
            1 => ("0".into(), 1),
            2 | 3 => (trip.into(), trips),
            4 => (format!("(pid * {trips} + {trip})"), programs * trips),
            5 => (format!("(pid // 2 * {trips} + {trip})"), programs.div_ceil(2) * trips),
            6 => (format!("(pid + {trip}) % {programs}"), programs),
            _ => ("tl.load(index + pid)".into(), 3),
        }
    }

    fn load(&mut self, pointer: &str) -> String {
        match self.rng.below(8) {
            0 | 1 => self.fill(&format!("tl.load({pointer}, #, 0.25)"), 0),
            2 if self.chance(50) => self.fill(&format!("tl.load({pointer}, #, @)"), 0),
            _ => format!("tl.load({pointer})"),
        }
    }

    fn expression(&mut self, depth: u32) -> String {
        if depth > 0 && self.chance(55) {
            let operation = self.rng.pick(&OPERATIONS);
            return self.fill(operation, depth - 1);
        }
        if !self.variables.is_empty() && self.chance(55) {
            return self.variable();
        }
        let order = self.rng.pick(&ORDERS);
        let pointer = match self.rng.below(16) {
            0 => format!("{} + pid * N * N", self.array(Role::State, self.programs, 70)),
            1 => {
                let [a, b] = [0, 0].map(|reuse| self.array(Role::Input, 1, reuse));
                format!("({a} if pid % 2 == 0 else {b})")
            }
            2 => {
                let row = format!("{} + pid * N * N", self.array(Role::Input, self.programs, 0));
                let stray = "tl.load(index + pid) - pid % 2";
                return format!("(tl.load({row} + flat) * tl.load({row} + {stray}))");
            }
            3 if !self.loops.is_empty() => {
                let array = self.array(Role::Input, 3, 0);
                format!("{array} + pid % 2 * N + {} % 2 * N * N", self.loops[0])
            }
            _ => {
                let (tile, tiles) = self.any_tile();
                format!("{} + {tile} * N * N", self.array(Role::Input, tiles, 20))
            }
        };
        self.load(&format!("{pointer} + ({order})"))
    }

    fn variable(&mut self) -> String {
        let back = self.rng.below(self.variables.len().min(3) as u64) as usize;
        self.variables[self.variables.len() - 1 - back].clone()
    }

    fn define(&mut self, value: &str) -> String {
        let name = self.name("v");
        self.line(&format!("{name} = {value}"));
        self.variables.push(name.clone());
        name
    }

    fn statement(&mut self) {
        match self.rng.below(if self.depth > 2 { 5 } else { 15 }) {
            0 | 1 if !self.variables.is_empty() => {
                let name = self.variable();
                let update = self.rng.pick(&["+= tl.sin(@)", "= tl.sin(@)", "*= tl.cos(@)"]);
                self.line(&format!("{name} {update}"));
            }
            0..=2 => drop(self.define("tl.sin(@)")),
            3 | 4 => self.store(),
            5 => self.branch(),
            9 if self.chance(50) => self.gather_under_a_branch(),
            6 | 7 => self.online_softmax(),
            8 => self.two_pass_softmax(),
            12 => self.log_sum_exp(),
            13 if self.loops.is_empty() => self.long_loop(),
            14 => self.scratch(),
            _ => self.any_loop(),
        }
    }

    fn store(&mut self) {
        let mask = if self.chance(30) { ", #" } else { "" };
        let value =
            if self.variables.is_empty() { "@".into() } else { format!("{} * @", self.variable()) };
        let order = self.rng.pick(&ORDERS[..EXACT_ORDERS]);
        match self.rng.below(6) {
            0 => {
                let ((tile, tiles), role) =
                    (self.any_tile(), Role::Sum { is_input: self.chance(30) });
                let (array, order) = (self.array(role, tiles, 50), self.rng.pick(&ORDERS));
                self.line(&format!(
                    "tl.atomic_add({array} + {tile} * N * N + ({order}), {value}{mask})"
                ));
            }
            1 => {
                let array = self.array(Role::State, self.programs, 80);
                self.line(&format!(
                    "tl.store({array} + pid * N * N + ({order}), tl.sin({value}){mask})"
                ));
            }
            kind => {
                let (trips, trip) = match self.loops.last() {
                    Some(trip) if kind > 2 => (TRIPS, trip.clone()),
                    _ => (1, "0".into()),
                };
                let array = self.array(Role::Output, self.programs * trips, 15);
                let tile = format!("{array} + ({trip} * {} + pid) * N * N", self.programs);
                self.line(&format!("tl.store({tile} + ({order}), {value}{mask})"));
                if self.chance(10) {
                    self.define(&format!("tl.sin(tl.load({tile} + flat))"));
                }
            }
        }
    }

    fn scope(&mut self, fill: impl FnOnce(&mut Self)) {
        let variables = self.variables.len();
        self.depth += 1;
        fill(self);
        self.depth -= 1;
        self.variables.truncate(variables);
    }

    fn branch(&mut self) {
        let result = self.define("@");
        for head in [self.rng.pick(&["if pid % 2 == 0:", "if tl.sum(@) > 0.3137:"]), "else:"] {
            self.line(head);
            self.scope(|this| {
                this.statement();
                this.line(&format!("{result} = tl.sin({result} + @)"));
            });
        }
    }

    /// As a cross-entropy that ignores some labels, with or without the row.
    fn gather_under_a_branch(&mut self) {
        let row = format!("{} + pid * N * N", self.array(Role::Input, self.programs, 0));
        let (whole, holds_row) = (format!("tl.sin(tl.load({row} + flat))"), self.chance(50));
        let result = self.define(if holds_row { "@" } else { &whole });
        self.line("if tl.load(index + pid + 2) != 1:");
        self.scope(|this| {
            let factor = if holds_row { &whole } else { &result };
            let gathered = format!("tl.load({row} + tl.load(index + pid) - pid % 2)");
            this.line(&format!("{result} = {factor} * {gathered}"));
        });
    }

    /// A loop that runs at least `least` times.
    fn repeat(&mut self, least: usize, fill: impl FnOnce(&mut Self)) {
        let (trip, kind) = (self.name("i"), self.rng.below(7));
        let count = match self.rng.below(7) {
            0 => format!("pid % 3 + {least}"),
            1 => format!("tl.load(index + pid + 1) + {least}"),
            2 => "1".into(),
            3 => "2".into(),
            _ => TRIPS.to_string(),
        };
        let head = match kind {
            0 => format!("for {trip} in range({count} - 1, -1, -1):"),
            1 => format!("for {trip}_ in range(5, 4 + 3 * ({count}), 3):"),
            2 => {
                self.line(&format!("{trip} = 0"));
                format!("while {trip} < {count}:")
            }
            _ => format!("for {trip} in range({count}):"),
        };
        self.line(&head);
        self.loops.push(trip.clone());
        self.scope(|this| {
            if kind == 1 {
                this.line(&format!("{trip} = ({trip}_ - 5) // 3"));
            }
            fill(this);
            if kind == 2 {
                this.line(&format!("{trip} += 1"));
            }
        });
        self.loops.pop();
    }

    fn any_loop(&mut self) {
        let start = self.rng.pick(&["zeros", "@"]);
        let (state, pointer) = (self.define(start), self.name("p"));
        let array = self.array(Role::Input, TRIPS, 20);
        self.line(&format!("{pointer} = {array} + flat"));
        let is_sum = self.chance(50);
        if is_sum {
            self.variables.pop();
        }
        self.repeat(0, |this| {
            if this.chance(50) {
                this.statement();
            }
            let loaded = this.load(&pointer);
            this.line(&match is_sum {
                true => format!("{state} = tl.dot(tl.sin(@), {loaded} / N, {state})"),
                false => format!("{state} = tl.sin({state} * {loaded} + @)"),
            });
            match this.chance(20) {
                true => this.line(&format!("{pointer} += N * N * (tl.sum({loaded}) > 0.3137)")),
                false => this.line(&format!("{pointer} += N * N")),
            }
        });
        self.variables.push(state);
    }

    /// Long enough for checkpoints, on a tape or not. Its counter stays small, by wrapping.
    fn long_loop(&mut self) {
        let (first, trip) = (self.rng.pick(&["zeros", "@"]), self.name("i"));
        let (state, count) = (self.define(first), 5 + self.rng.below(30));
        let more = self.rng.pick(&["0", "pid", "tl.load(index + pid)"]);
        self.line(&format!("for {trip}_ in range(3 * ({count} + {more}), 1, -3):"));
        self.loops.push(trip.clone());
        self.scope(|this| {
            this.line(&format!("{trip} = {trip}_ // 3 % {TRIPS}"));
            let term = this.expression(1);
            this.line(&format!("{state} = tl.sin({state} + tl.sin({term}) / 4)"));
            if this.chance(20) {
                this.store();
            }
        });
        self.loops.pop();
    }

    /// A tile that is kept in memory, and read back by the pointers that wrote it.
    fn scratch(&mut self) {
        let (array, at) = (self.array(Role::State, self.programs, 30), self.name("p"));
        let order = self.rng.pick(&ORDERS[..EXACT_ORDERS]);
        self.line(&format!("{at}, {at}m = {array} + pid * N * N + ({order}), #"));
        let mut masks = [(); 4].map(|()| self.rng.pick(&["None", "#"]).to_owned());
        masks.iter_mut().filter(|_| self.rng.below(10) > 0).for_each(|it| *it = format!("{at}m"));
        let load = |mask: &str| match mask {
            "None" => format!("tl.load({at})"),
            _ => format!("tl.load({at}, {mask}, 0.25)"),
        };
        if self.chance(50) {
            self.line(&format!("tl.store({at}, tl.sin(@), {})", masks[0]));
        }
        if self.chance(70) {
            self.repeat(0, |this| {
                this.line(&format!(
                    "tl.store({at}, tl.sin({} + @), {})",
                    load(&masks[1]),
                    masks[2]
                ));
                if this.chance(30) {
                    this.statement();
                }
            });
        }
        self.define(&load(&masks[3]));
    }

    /// An online softmax that carries its log-sum-exp. Half of these have a flaw.
    fn log_sum_exp(&mut self) {
        let [m, l, y] = ["m", "l", "y"].map(|stem| self.name(stem));
        let (exp, log) = self.rng.pick(&[("tl.exp", "tl.log"), ("tl.exp2", "tl.log2")]);
        let (form, flaw) = (self.rng.below(4), self.rng.below(14));
        let (start, first) = self.rng.pick(&[
            ("tl.full([N], -float('inf'), tl.float64)", "zeros"),
            ("tl.sum(tl.sin(@), 1) / N", "tl.sin(@)"),
        ]);
        self.line(&format!("{l}, {y} = {start}, {first}"));
        self.line(&format!("{m} = {l}"));
        for _ in 0..1 + self.rng.below(2) {
            self.repeat(usize::from(first == "zeros"), |this| {
                let s = this.name("s");
                this.line(&format!("{s} = tl.where((c == 0) | #, 2 * tl.sin(@), -float('inf'))"));
                this.line(&format!("{s}m = tl.maximum({l}, tl.max({s}, 1))"));
                this.line(&format!("{s}p = {exp}({s} - {s}m[:, None])"));
                let decay = if flaw == 0 { " - 0.5" } else { "" };
                let extra = if flaw == 1 { " + 0.1" } else { "" };
                this.line(&format!("{s}o = {exp}({l} - {s}m{decay})"));
                this.line(&format!("{s}t = {s}o + (tl.sum({s}p, 1){extra})"));
                let factor = if flaw == 2 { " * 0.5" } else { "" };
                this.line(&format!("{s}l = {s}m + {log}({s}t){factor}"));
                let (correction, weights) = match form {
                    0 => (format!("{exp}({m} - {s}m)"), format!("{s}p")),
                    1 => (format!("{exp}({l} - {s}l)"), format!("{exp}({s} - {s}l[:, None])")),
                    2 => (
                        format!("{exp}({l} - {s}l)"),
                        format!("{s}p * {exp}({s}m - {s}l)[:, None]"),
                    ),
                    _ => (format!("({s}o / {s}t)"), format!("{s}p / {s}t[:, None]")),
                };
                let weights = match flaw {
                    3 => format!("{s}p"),
                    4 => format!("tl.where({m}[:, None] == -float('inf'), 0, {weights})"),
                    5 => format!("tl.where({l}[:, None] == -float('inf'), 0, {weights})"),
                    6 => format!("{weights} * {s}t[:, None]"),
                    _ => weights,
                };
                this.line(&format!("{y} = {y} * {correction}[:, None] + tl.dot({weights}, @)"));
                if this.chance(25) {
                    this.variables.push(format!("tl.exp({s})"));
                    this.store();
                }
                this.line(&format!("{l}, {m} = {s}l, {s}m"));
            });
        }
        let scale = if form == 0 { format!(" * {exp}({m} - {l})[:, None]") } else { String::new() };
        self.define(&format!("tl.sin({y}{scale} + {l}[:, None])"));
    }

    /// Half of these have a flaw, by which the result does depend on the running maximum.
    fn online_softmax(&mut self) {
        let [m, l, y] = ["m", "l", "y"].map(|stem| self.name(stem));
        let (exp, log) = self.rng.pick(&[("tl.exp", "tl.log"), ("tl.exp2", "tl.log2")]);
        let (rate, flaw) = (self.rng.pick(&["", " * 0.5"]), self.rng.below(14));
        let start =
            self.rng.pick(&["tl.full([N], -float('inf'), tl.float64)", "tl.sum(tl.sin(@), 1) / N"]);
        let divides = self.chance(30);
        let first = if divides || (start.contains("inf") && self.chance(80)) {
            "zeros"
        } else {
            "tl.sin(@)"
        };
        self.line(&format!("{m}, {l}, {y} = {start}, tl.full([N], 1, tl.float64), {first}"));
        // Weights that are dropped may leave a sum for which a floor matters.
        let has_floor = self.chance(30);
        let drops_weights = has_floor && self.chance(50);
        for _ in 0..1 + self.rng.below(2) {
            self.repeat(1, |this| {
                let (s, skips) = (this.name("s"), this.chance(25));
                if skips {
                    let trip = this.loops.last().expect("this loop");
                    let test = this.rng.pick(&["pid % 2", "tl.load(index + pid)"]);
                    this.line(&format!("if {trip} == 0 or {trip} != {test}:"));
                    this.depth += 1;
                }
                this.line(&format!("{s} = tl.where((c == 0) | #, 2 * tl.sin(@), -float('inf'))"));
                this.line(&format!("{s}m = tl.maximum({m}, tl.max({s}, 1))"));
                let lanes = if flaw == 0 { "None, :" } else { ":, None" };
                this.line(&format!("{s}p = {exp}(({s} - {s}m[{lanes}]){rate})"));
                if drops_weights {
                    this.line(&format!("{s}p = tl.where((c == 0) | #, {s}p, 0)"));
                }
                let rate = if flaw == 1 { " * 2" } else { rate };
                let decay = if flaw == 2 { " - 0.5" } else { "" };
                this.line(&format!("{s}f = {exp}(({m} - {s}m){rate}{decay})"));
                if this.chance(30) {
                    let stand_in = this.rng.below(2);
                    this.line(&format!("{s}f = tl.where({m} == -float('inf'), {stand_in}, {s}f)"));
                }
                let fade = if flaw == 3 { String::new() } else { format!(" * {s}f[:, None]") };
                let extra = if flaw == 4 { " + 0.1" } else { "" };
                this.line(&format!("{s}l = {l} * {s}f + tl.sum({s}p, 1){extra}"));
                let (ratio, share) = match (divides, flaw) {
                    (false, _) => (String::new(), String::new()),
                    (true, 7) => (format!(" * ({l} / {s}l)[:, None]"), String::new()),
                    (true, _) => (format!(" * ({l} / {s}l)[:, None]"), format!(" / {s}l[:, None]")),
                };
                this.line(
                    &format!("{y} = {y} * (1{fade}{ratio}) + tl.dot({s}p{share}, @)")
                        .replace("(1 * ", "("),
                );
                this.line(&format!("{l}, {m} = {s}l, {s}m"));
                this.depth -= usize::from(skips);
            });
        }
        if divides {
            self.line(&format!("{y} *= {l}[:, None]"));
        }
        if has_floor {
            self.line(&format!("{l} = tl.maximum({l}, 0.4137)"));
        }
        let has_log = self.chance(50);
        self.define(&match (flaw, has_log) {
            (5, _) => format!("tl.sin({y})"),
            (6, _) => format!("tl.sin({y} / {l}[:, None] + {m}[:, None])"),
            (_, false) => format!("tl.sin({y} / {l}[:, None])"),
            (_, true) => format!("tl.sin(({m}{rate} + {log}({l}))[:, None] + {y} / {l}[:, None])"),
        });
    }

    fn two_pass_softmax(&mut self) {
        let [m, l] = ["m", "l"].map(|stem| self.name(stem));
        self.line(&format!("{m}, {l} = tl.sum(zeros, 1) - 9, tl.sum(zeros, 1)"));
        let uses_running_maximum = self.chance(25);
        self.repeat(1, |this| {
            this.line(&format!("{m} = tl.maximum({m}, tl.max(tl.sin(@) + 0.0137 * c, 1))"));
            if uses_running_maximum {
                this.line(&format!("{l} += tl.exp({m})"));
            }
        });
        self.repeat(1, |this| {
            this.line(&format!("{l} += tl.sum(tl.exp(tl.sin(@) - {m}[:, None]), 1)"))
        });
        let shift = self.rng.pick(&["1", "1", "0.999"]);
        self.define(&format!("tl.exp(tl.sin(@) - {shift} * {m}[:, None]) / {l}[:, None]"));
    }
}
