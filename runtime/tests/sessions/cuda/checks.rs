//! Requirements on the device's data cost no wait, and fail as they do on the CPU.

use onrush_artifact::*;
use onrush_runtime::{Session, Tensor};

use super::simulator;
use crate::workshop::*;

/// Sets a variable to an input that has passed through slot 1, so that only the device knows it.
pub fn read_by_way_of_slot(draft: &mut Draft, input: u32, variable: u32) {
    let [from, to] = [Place::Input(input), Place::Slot(SlotId(1))].map(|place| draft.buffer(DType::I64, place));
    let bytes = draft.constant(8);
    let read = Step::Read { variable: VariableId(variable), from: to };
    draft.0.steps.extend([Step::Allocate { buffer: to, bytes }, Step::Copy { from, to, bytes }, read]);
}

fn require(draft: &mut Draft, condition: Condition<DimId>, text: &str, values: &[DimId]) {
    let values = values.iter().flat_map(|&dim| [Fragment::Text(" ".into()), Fragment::Value(dim)]);
    let message = [Fragment::Text(text.into())].into_iter().chain(values).collect();
    draft.0.steps.push(Step::Require(Requirement { condition, message }));
}

/// For each of `rounds`, requires that `i` and `j` are at most the length of `x` less the round. Then it requires that
/// `x` is short, and gives `x + 2`.
fn checked(rounds: i64) -> Workpiece {
    let mut piece = plus_two();
    let entry = &mut piece.manifest.entries[0];
    entry.inputs.extend(["i", "j"].map(|name| port(name, DType::I64, &[])));
    let mut draft = Draft(entry.plans.remove(0));
    let work = std::mem::take(&mut draft.0.steps);
    (draft.0.variables, draft.0.slots) = (3, 2);
    let [i, j, round] = [0, 1, 2].map(|variable| draft.dim(DimExpr::Variable(VariableId(variable))));
    let [n, zero, one, five, last] =
        [draft.length(0), draft.constant(0), draft.constant(1), draft.constant(5), draft.constant(rounds - 1)];

    for (variable, (name, index)) in (0..).zip([("i", i), ("j", j)]) {
        read_by_way_of_slot(&mut draft, variable + 1, variable);
        let reach = draft.dim(DimExpr::Add(index, round));
        let is_inside = Condition::All(vec![Condition::AtMost(reach, n), Condition::AtMost(one, n)]);
        require(&mut draft, is_inside, name, &[index, round, n]);
    }
    let step = Step::Assign(vec![(VariableId(2), draft.dim(DimExpr::Add(round, one)))]);
    draft.0.steps.push(step);
    let body = std::mem::replace(&mut draft.0.steps, vec![Step::Assign(vec![(VariableId(2), zero)])]);
    draft.0.steps.push(Step::Loop { condition: Condition::AtMost(round, last), body });
    require(&mut draft, Condition::AtMost(n, five), "long", &[n]);
    draft.0.steps.extend(work);
    entry.plans.push(draft.0);
    piece
}

fn outcome(session: &mut Session, (n, i, j): (usize, i64, i64)) -> Result<Vec<f32>, String> {
    let [i, j] = [i, j].map(|index| Tensor::new(&[], &[index]).unwrap());
    run(session, &[("x", &floats(&vec![1.0; n])), ("i", &i), ("j", &j)]).map_err(|error| error.to_string())
}

#[test]
fn a_check_is_no_host_step() {
    let (sim, piece) = (simulator(), checked(2).on_gpu());
    assert_eq!(piece.host_steps(), 0);
    let mut session = Session::new(&piece.load());
    sim.take_counters();
    assert_eq!(outcome(&mut session, (2, 0, 1)), Ok(vec![3.0; 2]));
    assert_eq!(sim.take_counters().syncs, 1);
    // A replayed graph checks its new data.
    assert_eq!(outcome(&mut session, (2, 0, 2)), Err("j 2 1 2".into()));
    assert_eq!(sim.take_counters().graph_launches, 1);
}

#[test]
fn the_first_check_to_fail_gives_the_error_of_the_cpu() {
    let _sim = simulator();
    for rounds in [1, 3, 300] {
        let [mut cpu, mut gpu] = [checked(rounds), checked(rounds).on_gpu()].map(|piece| Session::new(&piece.load()));
        for n in [0, 4, 6] {
            for (i, j) in [(0, 0), (9, 0), (0, 9), (9, 8), (3, 4), (-200, -250), (-500, -500)] {
                assert_eq!(outcome(&mut gpu, (n, i, j)), outcome(&mut cpu, (n, i, j)), "{rounds} rounds");
            }
        }
    }
}
