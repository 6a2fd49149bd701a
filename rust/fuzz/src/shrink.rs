//! Makes a failing case small by editing the choices behind it.

use std::collections::HashSet;
use std::time::Instant;

use crate::case::Case;
use crate::choices::Choices;
use crate::generate::storing;

/// Gives the smallest case for which `fails` holds that it finds before `deadline`.
pub fn shrink(case: Case, deadline: Instant, fails: impl FnMut(&Case) -> bool) -> Case {
    let mut shrinker = Shrinker { best: case, deadline, fails, tried: HashSet::new() };
    // Cutting branches first leaves few draws to lower.
    while shrinker.visit(&mut Vec::new(), cuts)
        || shrinker.visit(&mut Vec::new(), lowerings)
        || shrinker.isolate()
    {}
    shrinker.best
}

struct Shrinker<F> {
    best: Case,
    deadline: Instant,
    fails: F,
    tried: HashSet<String>,
}

impl<F: FnMut(&Case) -> bool> Shrinker<F> {
    /// Tries `edits` on the node at `path` and then below it. Says whether any helped.
    fn visit(&mut self, path: &mut Vec<usize>, edits: fn(&Choices) -> Vec<Choices>) -> bool {
        let mut improved = false;
        while let Some(node) = descend(&mut self.best.choices, path)
            && edits(node).into_iter().any(|edited| self.attempt(path, edited))
        {
            improved = true;
        }
        path.push(0);
        while descend(&mut self.best.choices, path).is_some() && Instant::now() < self.deadline {
            improved |= self.visit(path, edits);
            *path.last_mut().expect("it was pushed above") += 1;
        }
        path.pop();
        improved
    }

    /// Tries each node as all that the kernel stores, which frees a value from the dots and loops
    /// around it. Says whether that helped.
    fn isolate(&mut self) -> bool {
        let mut pending = self.best.choices.children.clone();
        while let Some(node) = pending.pop() {
            pending.extend(node.children.iter().cloned());
            if self.attempt(&[0], Choices { draws: Vec::new(), children: vec![storing(node)] }) {
                return true;
            }
        }
        false
    }

    fn attempt(&mut self, path: &[usize], edited: Choices) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        let mut choices = self.best.choices.clone();
        *descend(&mut choices, path).expect("the path was just visited") = edited;
        let case = Case::from_choices(choices);
        let better = cost(&case) < cost(&self.best)
            && self.tried.insert(case.token())
            && (self.fails)(&case);
        if better {
            self.best = case;
        }
        better
    }
}

fn descend<'a>(root: &'a mut Choices, path: &[usize]) -> Option<&'a mut Choices> {
    path.iter().try_fold(root, |node, &at| node.children.get_mut(at))
}

fn cost(case: &Case) -> (usize, u64) {
    fn total(node: &Choices) -> u64 {
        let draws = node.draws.iter().map(|&draw| u64::from(draw));
        1 + draws.chain(node.children.iter().map(total)).sum::<u64>()
    }
    (case.size(), total(&case.choices))
}

/// The node as a constant, as a plain load, as something that it contains, or less one child.
fn cuts(node: &Choices) -> Vec<Choices> {
    let mut edits = vec![Choices::default(), Choices { draws: vec![1], children: Vec::new() }];
    let mut level = vec![node];
    for _ in 0..3 {
        level = level
            .iter()
            .flat_map(|node| &node.children)
            .filter(|node| !node.children.is_empty())
            .collect();
        edits.extend(level.iter().copied().cloned());
    }
    edits.extend((0..node.children.len()).map(|at| {
        let mut fewer = node.clone();
        fewer.children.remove(at);
        fewer
    }));
    edits
}

fn lowerings(node: &Choices) -> Vec<Choices> {
    let draws = node.draws.iter().enumerate().filter(|&(_, &draw)| draw > 0);
    let lowered = draws.flat_map(|(at, &draw)| [0, draw / 2, draw - 1].map(|lower| (at, lower)));
    let edits = lowered.map(|(at, lower)| {
        let mut edited = node.clone();
        edited.draws[at] = lower;
        edited
    });
    edits.collect()
}
