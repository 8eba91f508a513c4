//! Bounds the sizes that come from data, by what the plan itself requires of them or assigns to them.
//!
//! The `k` of a TopK may be any number until the run has checked it against its axis, and a tensor that a loop extends
//! is as long as its rounds make it. The verifier follows none of that. So each size that is found to have a bound gets
//! a check against it, and is then written as the smaller of the two, whose bound is plain.

use std::collections::HashMap;

use onrush_ir::artifact::{Bounds, Condition, DimExpr, DimId, Fragment, Plan, Port, Requirement, Step, VariableId};

/// Each round carries a bound through one more variable.
const MOST_ROUNDS: usize = 16;

pub(super) fn bound(plan: &mut Plan, inputs: &[Port]) {
    if plan.variables == 0 {
        return;
    }
    let mut facts = Facts { plan, settings: vec![vec![]; plan.variables as usize], at_most: vec![] };
    facts.collect(&plan.steps, None);
    let (plain, known) = (Bounds::new(plan, inputs), facts.bounds(inputs));
    let mut steps = std::mem::take(&mut plan.steps);
    Capper { dims: &mut plan.dims, plain, known, capped: HashMap::new() }.cap(&mut steps);
    plan.steps = steps;
}

/// A step that sets a variable.
#[derive(Clone, Copy)]
enum Setting {
    Read,
    To(DimId),
    /// At the end of each round of a loop, which has at most so many.
    Carried {
        next: DimId,
        rounds: i64,
    },
}

struct Facts<'a> {
    plan: &'a Plan,
    /// By variable.
    settings: Vec<Vec<Setting>>,
    /// The first is at most the second, in each run that gets past the steps which set these variables.
    at_most: Vec<(DimId, DimId, Vec<VariableId>)>,
}

impl Facts<'_> {
    /// `rounds` is given for the body of a loop.
    fn collect(&mut self, steps: &[Step], rounds: Option<i64>) {
        let mut set = vec![];
        for (position, step) in steps.iter().enumerate() {
            match step {
                Step::Read { variable, .. } => {
                    self.settings[variable.index()].push(Setting::Read);
                    set.push(*variable);
                }
                Step::Assign(pairs) => {
                    let rounds = rounds.filter(|_| position + 1 == steps.len());
                    for &(variable, next) in pairs {
                        let setting = rounds.map_or(Setting::To(next), |rounds| Setting::Carried { next, rounds });
                        self.settings[variable.index()].push(setting);
                        set.push(variable);
                    }
                }
                Step::Require(requirement) => self.require(&requirement.condition, &set),
                Step::Branch { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|arm| self.collect(arm, None));
                }
                Step::Loop { body, .. } => self.collect(body, Some(self.rounds(body))),
                _ => {}
            }
        }
    }

    fn require(&mut self, condition: &Condition<DimId>, set: &[VariableId]) {
        match *condition {
            Condition::AtMost(a, b) => self.at_most.push((a, b, set.to_vec())),
            Condition::Equal(a, b) => self.at_most.extend([(a, b, set.to_vec()), (b, a, set.to_vec())]),
            Condition::All(ref parts) => parts.iter().for_each(|part| self.require(part, set)),
            Condition::Any(_) => {}
        }
    }

    /// A loop has no more rounds than any variable that counts them has values.
    fn rounds(&self, body: &[Step]) -> i64 {
        let Some(Step::Assign(pairs)) = body.last() else { return i64::MAX };
        let counts = |&(variable, next): &(VariableId, DimId)| {
            let (min, max) = self.plan.variable_ranges[variable.index()];
            let is_step = |terms: Vec<DimId>| matches!(terms[..], [step] if self.expr(step) == DimExpr::Constant(1));
            self.growth(variable, next).is_some_and(is_step).then(|| max.saturating_sub(min))
        };
        pairs.iter().filter_map(counts).min().unwrap_or(i64::MAX)
    }

    /// What a sum adds to a variable, if that is one of its terms.
    fn growth(&self, variable: VariableId, sum: DimId) -> Option<Vec<DimId>> {
        match self.expr(sum) {
            DimExpr::Variable(other) if other == variable => Some(vec![]),
            DimExpr::Add(a, b) => {
                let with = |(sum, term)| Some([self.growth(variable, sum)?, vec![term]].concat());
                [(a, b), (b, a)].into_iter().find_map(with)
            }
            _ => None,
        }
    }

    fn bounds(&self, inputs: &[Port]) -> Bounds {
        let at_most: Vec<_> = self.at_most.iter().filter(|(dim, _, set)| self.lives_with(*dim, set)).collect();
        let mut limits = vec![i64::MAX; self.plan.dims.len()];
        for _ in 0..MOST_ROUNDS {
            let (bounds, before) = (Bounds::limited(self.plan, inputs, &limits), limits.clone());
            let most = |dim: DimId| bounds.most(dim) as i64;
            for &&(dim, other, _) in &at_most {
                limits[dim.index()] = most(other).min(limits[dim.index()]);
            }
            for (limit, expr) in limits.iter_mut().zip(&self.plan.dims) {
                if let DimExpr::Variable(variable) = *expr {
                    *limit = self.most_of(variable, &most).min(*limit);
                }
            }
            if limits == before {
                break;
            }
        }
        Bounds::limited(self.plan, inputs, &limits)
    }

    fn most_of(&self, variable: VariableId, most: &impl Fn(DimId) -> i64) -> i64 {
        // A loop's variables get their first values before its body.
        self.settings[variable.index()].iter().fold(0, |so_far, setting| match *setting {
            Setting::Read => i64::MAX,
            Setting::To(value) => so_far.max(most(value)),
            Setting::Carried { next, rounds } => {
                let step =
                    self.growth(variable, next).map(|terms| terms.into_iter().map(most).fold(0, i64::saturating_add));
                let grown = step.map_or(i64::MAX, |step| so_far.saturating_add(step.saturating_mul(rounds)));
                so_far.max(most(next).min(grown))
            }
        })
    }

    /// Whether a dim has a value only where one of these variables has, and does not change while they stay the same.
    fn lives_with(&self, dim: DimId, set: &[VariableId]) -> bool {
        let (mut pending, mut seen, mut depends) = (vec![dim], vec![false; dim.index() + 1], false);
        while let Some(dim) = pending.pop() {
            if let DimExpr::Variable(variable) = self.expr(dim) {
                let settings = &self.settings[variable.index()];
                if settings.iter().any(|setting| matches!(setting, Setting::Carried { .. })) {
                    return false;
                }
                depends |= settings.len() == 1 && set.contains(&variable);
            }
            pending.extend(self.expr(dim).operands().filter(|it| !std::mem::replace(&mut seen[it.index()], true)));
        }
        depends
    }

    fn expr(&self, dim: DimId) -> DimExpr {
        self.plan.dims[dim.index()]
    }
}

struct Capper<'a> {
    dims: &'a mut Vec<DimExpr>,
    plain: Bounds,
    known: Bounds,
    /// For each size, its bound and the smaller of the two.
    capped: HashMap<DimId, [DimId; 2]>,
}

impl Capper<'_> {
    fn cap(&mut self, steps: &mut Vec<Step>) {
        for mut step in std::mem::take(steps) {
            match &mut step {
                Step::Allocate { bytes, .. } => steps.extend(self.check(bytes)),
                Step::Dispatch(it) => {
                    steps.extend([&mut it.tiles, &mut it.scratch].map(|it| self.check(it)).into_iter().flatten())
                }
                Step::Branch { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|arm| self.cap(arm)),
                Step::Loop { body, .. } => self.cap(body),
                _ => {}
            }
            steps.push(step);
        }
    }

    /// Replaces a size that has a better bound than it shows, and returns the check that must come before it.
    fn check(&mut self, size: &mut DimId) -> Option<Step> {
        let (old, most) = (*size, self.known.most(*size));
        if most >= self.plain.most(old) {
            return None;
        }
        let [bound, capped] = *self.capped.entry(old).or_insert_with(|| {
            let bound = DimId(self.dims.len() as u32);
            self.dims.extend([DimExpr::Constant(most as i64), DimExpr::Min(old, bound)]);
            [bound, DimId(bound.0 + 1)]
        });
        *size = capped;
        let message =
            vec![Fragment::Text("these inputs give a tensor a size that the memory budget has no room for".into())];
        Some(Step::Require(Requirement { condition: Condition::AtMost(old, bound), message }))
    }
}
