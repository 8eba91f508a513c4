//! Division and remainder, simplified far enough that reshaping an index there and back leaves no trace.

use onrush_artifact::floor_div;

use super::{AtomKind, Dim, Term};

impl Dim {
    /// The quotient, rounded toward minus infinity. It is unspecified, but harmless, where the divisor is 0.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match (self.known(), divisor.known()) {
            (_, Some(0)) => return Dim::ZERO,
            (_, Some(1)) => return self.clone(),
            (Some(a), Some(b)) => return Dim::new(floor_div(a, b)),
            (_, Some(i64::MIN)) => return Dim::of(AtomKind::Div(self.clone(), divisor)),
            (_, Some(..0)) => return (-self).floor_div(-divisor),
            _ => {}
        }
        let (quotient, rest) = self.long_division(&divisor);
        if rest == 0 || rest.is_index_below(&divisor) {
            return quotient;
        }
        if let Some((factor, high, _)) = rest.split_at_factor_of(&divisor) {
            return quotient + high.floor_div(divisor.floor_div(factor));
        }
        let Some(outer) = divisor.known() else { return Dim::of(AtomKind::Div(self.clone(), divisor)) };
        if let Some(AtomKind::Div(numerator, inner)) = (&rest - rest.constant).as_atom().map(|atom| atom.kind())
            && inner.known().is_some_and(|inner| inner > 0 && inner.checked_mul(outer).is_some())
        {
            return quotient + (numerator + inner * rest.constant).floor_div(inner * outer);
        }
        quotient + Dim::of(AtomKind::Div(rest, divisor))
    }

    /// The quotient, rounded up. The divisor must be positive.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The quotient, if the polynomials divide exactly.
    pub fn exact_div(&self, divisor: impl Into<Dim>) -> Option<Dim> {
        let divisor = divisor.into();
        let (quotient, rest) = (divisor != 0).then(|| self.long_division(&divisor))?;
        (rest == 0).then_some(quotient)
    }

    /// What [`Dim::floor_div`] leaves, which has the divisor's sign.
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        if divisor.range().min < 0 || divisor == 0 {
            return self - self.floor_div(&divisor) * divisor;
        }
        let (_, rest) = self.long_division(&divisor);
        if rest == 0 || rest.is_index_below(&divisor) {
            return rest;
        }
        if let Some((factor, high, low)) = rest.split_at_factor_of(&divisor) {
            return high.modulo(divisor.floor_div(&factor)) * factor + low;
        }
        Dim::of(AtomKind::Mod(if divisor.known().is_some() { rest } else { self.clone() }, divisor))
    }

    /// Whether this is certainly in `0..bound`.
    fn is_index_below(&self, bound: &Dim) -> bool {
        Dim::ZERO.at_most(self) && self.below(bound)
    }

    /// Finds `quotient` and `rest` such that `self = quotient * divisor + rest`.
    fn long_division(&self, divisor: &Dim) -> (Dim, Dim) {
        let lead = divisor.all_terms().next().expect("the divisor is not zero");
        let divide = |term: Term| {
            let Term { coefficient, factors } = term.without(&lead.factors)?;
            let whole = coefficient.checked_rem(lead.coefficient)? == 0;
            let coefficient =
                if whole || term.factors.is_empty() { floor_div(coefficient, lead.coefficient) } else { 0 };
            (coefficient != 0).then_some(Term { coefficient, factors })
        };
        let (mut quotient, mut rest) = (Dim::ZERO, self.clone());
        // Exact arithmetic ends well within the bound; saturated coefficients might never cancel.
        for _ in 0..64 {
            let step = Dim::from_terms(rest.all_terms().filter_map(divide));
            if step == 0 {
                break;
            }
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        (quotient, rest)
    }

    /// Finds a proper factor of `divisor` such that `self = high * factor + low` with `low` in `0..factor`.
    fn split_at_factor_of(&self, divisor: &Dim) -> Option<(Dim, Dim, Dim)> {
        let [lead] = &divisor.all_terms().collect::<Vec<_>>()[..] else { return None };
        if divisor.range().min < 0 {
            return None;
        }
        self.terms().iter().find_map(|term| {
            let mut common = Term { coefficient: gcd(lead.coefficient, term.coefficient), factors: vec![] };
            let mut unmatched = term.clone();
            for atom in lead.factors.iter().filter(|atom| atom.range().min >= 0) {
                if let Some(rest) = unmatched.without(std::slice::from_ref(atom)) {
                    unmatched = rest;
                    common.factors.push(atom.clone());
                }
            }
            let factor = Dim::from(common);
            if factor == 1 || factor == 0 || factor == *divisor {
                return None;
            }
            let (high, low) = self.long_division(&factor);
            (low == 0 || low.is_index_below(&factor)).then_some((factor, high, low))
        })
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}
