//! Most windows lie wholly inside their image, and need no check on each tap.

use std::rc::Rc;

use itertools::Itertools;
use onrush_ir::kernel::{Expr, ExprId};
use onrush_ir::{Dim, Symbol};

use super::Scope;

impl Scope<'_, '_> {
    /// Emits a loop over `inner` twice if that pays: without the guards of the windows in `root`, for where they hold
    /// at every tap, and as it stands for the border.
    pub fn by_interior(&self, root: ExprId, inner: &Symbol, body: impl Fn(&Self)) {
        let exprs = &self.kernel().exprs;
        let used = exprs.reachable([root]).into_iter().map(|id| &exprs[id]).collect_vec();
        let taps = used
            .iter()
            .flat_map(|expr| if let Expr::Reduce { over, .. } = expr { &over[..] } else { &[] })
            .collect_vec();
        let guards = used.iter().flat_map(|expr| if let Expr::Load(load) = expr { &load.guards[..] } else { &[] });
        let is_of_window = |guard: &&Dim| {
            taps.iter().any(|tap| guard.mentions(tap)) && !guard.mentions(inner) && exprs.lookups_in(guard).is_empty()
        };

        let at_worst_tap = |guard: &Dim| {
            taps.iter().try_fold(guard.clone(), |guard, &tap| {
                let worst = if guard.stride(tap)?.known()? < 0 { tap.extent() - 1 } else { Dim::ZERO };
                Some(guard.substitute(|symbol| (symbol == tap).then(|| worst.clone())))
            })
        };
        let checks =
            guards.filter(is_of_window).unique().filter_map(|guard| Some((guard.clone(), at_worst_tap(guard)?)));
        let (assumed, worst): (Vec<Dim>, Vec<Dim>) = checks.unzip();
        if assumed.is_empty() {
            return body(self);
        }
        // Unchecked loads must stay inside the branch, so every index is bound anew there.
        let interior = || {
            let pinned = self.bindings.iter().map(|&(id, run)| (id, super::Run { first: run.first.pinned(), ..run }));
            body(&Scope { frame: self.frame, bindings: pinned.collect(), assumed: Rc::new(assumed) });
        };
        self.builder().either(self.inside(&worst), interior, || body(self));
    }
}
