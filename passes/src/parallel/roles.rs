//! Tells which ranks do alike, so that the cost model can plan a few for many.

use super::mesh::{Kind, Mesh};
use super::program::SplitProgram;
use crate::Program;

/// Ranks of one role take the same steps. Their sizes are the same too, or differ by one in a dynamic dim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role(Vec<i64>);

/// By rank.
pub fn roles(program: &Program, mesh: &Mesh) -> Vec<Role> {
    let mut roles = vec![Role::default(); mesh.ranks()];
    for kind in Kind::ALL.into_iter().filter(|&kind| mesh.count(kind) > 1) {
        let (team, members) = (mesh.team(kind, 0), 0..mesh.count(kind));
        // The first member gathers results, and each stage has layers of its own.
        let place = |index: usize| (if kind == Kind::Pipeline { index } else { index.min(1) }) as i64;
        let mut traits: Vec<Vec<i64>> = vec![
            members.clone().map(place).collect(),
            members.map(|index| team.share(index).to_bits() as i64).collect(),
        ];
        if matches!(kind, Kind::Tensor | Kind::Expert) {
            for splits in SplitProgram::new(program, mesh, &[kind]).graphs.iter().flatten() {
                let families = &splits.kinds[0].families;
                let lengths = |family| families.shares(family, kind, &team).lengths;
                let lengths = families.of_known_units().map(lengths);
                traits.extend(lengths.map(|lengths| lengths.iter().map(|length| length.constant_term()).collect()));
            }
        }
        for (rank, role) in roles.iter_mut().enumerate() {
            role.0.extend(traits.iter().map(|values| values[mesh.index(kind, rank)]));
        }
    }
    roles
}
