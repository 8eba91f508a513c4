//! Walks one rank's plan as a run would, with sizes in place of data.

use std::collections::HashMap;

use onrush_artifact::{
    BufferId, Condition, DType, Demand, DimExpr, DimId, DimValues, Dispatch, Exchange, Footprint, Message, Place, Plan,
    Step, VariableId,
};

use super::Rates;
use super::course::{Course, Event, Flow, Memory, Transfer, sum};
use super::part::{Part, weight_in};
use super::roofline::{CACHE_BYTES, Family, Work, file_seconds};
use super::workload::{Input, Workload};

/// How often a loop is taken to run if data decides when it ends.
pub(super) const GUESSED_ROUNDS: i64 = 16;
/// A walk ends its loops here, to keep its own time in bounds.
const MOST_STEPS: u64 = 5_000_000;

/// Is told of each step once it has been taken, with the seconds that it took itself.
type Observer<'a> = dyn FnMut(&Plan, &Step, f64, &mut DimValues) + 'a;

impl Part {
    pub fn course(&self, workload: &Workload, rates: Rates) -> Course {
        self.observed_course(workload, rates, &mut |_, _, _, _| {})
    }

    pub fn observed_course(&self, workload: &Workload, rates: Rates, observe: &mut Observer) -> Course {
        let (entry, inputs) = (workload.entry_of(&self.manifest), workload.inputs(&self.manifest));
        let mut dims = DimValues::default();
        let plan = entry.plans.iter().find(|plan| {
            dims.start(plan, |input, axis| inputs[input].shape[axis], |input| inputs[input].is_given);
            plan.guards.iter().all(|guard| guard.holds(&mut |&dim| dims.get(plan, dim)))
        });
        let Some(plan) = plan else { return Course::default() };
        let mut walk = Walk::new(self, plan, &inputs, dims, rates, observe);
        walk.steps(&plan.steps);

        let Walk { mut course, bytes, rooms, weights, scratch, .. } = walk;
        let (mut activations, mut state) = (scratch, 0);
        let places = plan.buffers.iter().map(|buffer| buffer.place);
        for (place, bytes) in places.zip(bytes).filter(|(place, _)| matches!(place, Place::Input(_))).chain(rooms) {
            let total = match place {
                Place::Input(input) if inputs[input as usize].is_state => &mut state,
                Place::Input(input) if inputs[input as usize].is_given => &mut course.input_bytes,
                Place::State(_) => &mut state,
                _ => &mut activations,
            };
            *total = total.saturating_add(bytes);
        }
        course.memory = Memory { weights, activations: sum([activations, course.input_bytes]), state };
        if let Some(room) = self.room {
            course.memory = course.memory.within(room);
            course.events.insert(0, Event::Work { seconds: file_seconds(weights - course.memory.weights, rates) });
        }
        course
    }
}

struct Walk<'a> {
    part: &'a Part,
    plan: &'a Plan,
    rates: Rates,
    dims: DimValues,
    /// The share of a sparse weight that is not zero.
    density: f64,
    is_resident: Vec<bool>,
    /// The bytes of the resident weights.
    weights: u64,
    /// By buffer: its size, and the most elements in any buffer that it was computed from.
    bytes: Vec<u64>,
    counted: Vec<u64>,
    /// The most that each place has held.
    rooms: HashMap<Place, u64>,
    scratch: u64,
    /// The share of its rows that a grouped product takes. Under a budget there is one for each expert.
    routed: f64,
    /// By collective: its latest transfer.
    started: Vec<usize>,
    steps: u64,
    /// By dim.
    is_from_data: Vec<bool>,
    course: Course,
    unobserved_seconds: f64,
    observe: &'a mut Observer<'a>,
}

impl<'a> Walk<'a> {
    fn new(
        part: &'a Part,
        plan: &'a Plan,
        inputs: &[Input],
        dims: DimValues,
        rates: Rates,
        observe: &'a mut Observer<'a>,
    ) -> Self {
        let manifest = &part.manifest;
        let bytes = plan.buffers.iter().map(|buffer| match buffer.place {
            Place::Input(input) => {
                let sizes = inputs[input as usize].shape.iter().map(|&size| size as u64);
                sizes.fold(buffer.dtype.size() as u64, u64::saturating_mul)
            }
            Place::Weight(weight) => manifest.weights[weight.index()].size,
            _ => 0,
        });
        // Without a budget the weights are mapped, and those of other plans take no memory.
        let mut is_resident = vec![false; manifest.weights.len()];
        let used = (0..plan.buffers.len()).filter_map(|buffer| weight_in(plan, BufferId(buffer as u32)));
        used.for_each(|weight| is_resident[weight.index()] = true);
        if let Some(budget) = &manifest.budget {
            is_resident = Footprint::new(manifest, budget).allot(manifest, budget.bytes, 1).is_resident;
        }
        let sparse = || manifest.sparsity.iter().filter(|note| note.choice == "sparse");
        let (zeros, elements) = (sum(sparse().map(|note| note.zeros)), sum(sparse().map(|note| note.elements)));
        Self {
            part,
            plan,
            rates,
            dims,
            density: 1.0 - zeros as f64 / elements.max(1) as f64,
            weights: sum(manifest.weights.iter().zip(&is_resident).map(|(it, &is)| if is { it.size } else { 0 })),
            is_resident,
            bytes: bytes.collect(),
            counted: vec![1; plan.buffers.len()],
            rooms: HashMap::new(),
            scratch: 0,
            routed: part.expert_share,
            started: vec![0; plan.collectives.len()],
            steps: 0,
            is_from_data: from_data(plan),
            course: Course::default(),
            unobserved_seconds: 0.0,
            observe,
        }
    }

    fn steps(&mut self, steps: &[Step]) {
        self.steps += steps.len() as u64 + 1;
        for step in steps {
            self.step(step);
            (self.observe)(self.plan, step, std::mem::take(&mut self.unobserved_seconds), &mut self.dims);
        }
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Allocate { buffer, bytes } => {
                let bytes = self.size(*bytes);
                self.allocate(*buffer, bytes);
            }
            Step::Dispatch(dispatch) if self.size(dispatch.tiles) > 0 => self.dispatch(dispatch),
            Step::Copy { bytes, .. } => {
                let bytes = self.size(*bytes).saturating_mul(2);
                self.compute(Family::Loops, 0.0, false, [bytes, 0]);
            }
            Step::Read { variable, from } => self.guess(*variable, *from),
            Step::Load { buffer, weight, when } => {
                if let Some(Demand { counts, .. }) = when {
                    self.routed = self.part.expert_share / (self.bytes[counts.index()] / 8).max(1) as f64;
                }
                let bytes = self.part.manifest.weights[weight.index()].size;
                self.bytes[buffer.index()] = bytes;
                if !self.is_resident[weight.index()] {
                    self.allocate(*buffer, bytes);
                    self.use_file(bytes);
                }
            }
            Step::Rows(rows) => {
                let count = self.size(rows.count);
                self.use_file(count.saturating_mul(rows.row_bytes));
            }
            Step::Spill(slab) | Step::Fetch(slab) => {
                let bytes = self.size(slab.rows).saturating_mul(self.size(slab.bytes));
                self.use_file(bytes);
            }
            Step::Start(id) => {
                let collective = &self.plan.collectives[id.index()];
                let (name, flow) = (collective.exchange.name(), self.flow(&collective.exchange));
                self.started[id.index()] = self.course.transfers.len();
                self.course.events.push(Event::Start(self.course.transfers.len()));
                self.course.transfers.push(Transfer { name, group: collective.group, flow });
            }
            Step::Finish(id) => self.course.events.push(Event::Finish(self.started[id.index()])),
            Step::Assign(pairs) => {
                let values: Vec<_> = pairs.iter().map(|&(_, dim)| self.dims.get(self.plan, dim)).collect();
                pairs.iter().zip(values).for_each(|(&(variable, _), value)| self.dims.set(variable, value));
            }
            Step::Branch { condition, then, otherwise } => {
                let steps = if self.holds(condition) { then } else { otherwise };
                self.steps(steps);
            }
            Step::Loop { condition, body } => self.repeat(condition, body),
            Step::Dispatch(_) | Step::Wait { .. } | Step::Require(_) => {}
        }
    }

    fn repeat(&mut self, condition: &Condition<DimId>, body: &[Step]) {
        let mut is_guessed = false;
        condition.map(&mut |dim| is_guessed |= self.is_from_data[dim.index()]);
        for _ in 0..if is_guessed { GUESSED_ROUNDS } else { i64::MAX } {
            if !self.holds(condition) {
                break;
            }
            self.course.is_cut_short |= self.steps > MOST_STEPS;
            if self.course.is_cut_short {
                break;
            }
            self.steps(body);
        }
    }

    /// A condition holds. A number that was computed is a count of half the elements that went into it.
    fn guess(&mut self, variable: VariableId, from: BufferId) {
        let value = match (self.plan.buffers[from.index()].dtype, self.counted[from.index()]) {
            (DType::Bool, _) => 1,
            (_, ..=1) => GUESSED_ROUNDS,
            (_, elements) => (elements / 2) as i64,
        };
        self.dims.set(variable, value);
    }

    fn dispatch(&mut self, dispatch: &Dispatch) {
        let (plan, family) = (self.plan, self.part.families[dispatch.kernel.index()]);
        let read = |wanted: fn(Place) -> bool| {
            dispatch.reads.iter().filter(move |buffer| wanted(plan.buffers[buffer.index()].place))
        };
        let is_weight = |place| matches!(place, Place::Weight(_) | Place::Staging(_));
        let mut weights: Vec<u64> = read(is_weight).map(|buffer| self.bytes[buffer.index()]).collect();
        weights.sort_by(|a, b| b.cmp(a));
        let share = match (family, &weights[..]) {
            (Family::Winograd, &[transformed, plain, ..]) => {
                weights.truncate(1);
                // For patches of p by p results, (p + 2)^2 taps stand for 9.
                let side = 3.0 * (transformed as f64 / plain as f64).sqrt();
                (side / (3.0 * (side - 2.0).max(2.0))).powi(2)
            }
            (Family::Sparse, _) => self.density,
            (Family::Grouped, _) => self.routed,
            _ => 1.0,
        };
        let is_of_bytes = family == Family::Product
            && read(|place| matches!(place, Place::Slot(_) | Place::Input(_)))
                .any(|buffer| matches!(plan.buffers[buffer.index()].dtype, DType::U8 | DType::I8));

        // A table is read only where it is looked up, so weights are at most what the result leaves of the traffic.
        let (all, written) = (self.size(dispatch.bytes), sum(dispatch.writes.iter().map(|it| self.bytes[it.index()])));
        let states = read(|place| matches!(place, Place::State(_))).map(|buffer| self.bytes[buffer.index()]);
        let (held, most) = (sum(weights.into_iter().chain(states)), all - written.min(all / 2));
        let (fresh, mut kept) = (all - held.min(most), held.min(most));
        if family == Family::Grouped && most < held {
            // Few rows fall unevenly on the ranks, and the call waits for the one that gets the most.
            kept = (kept as f64 * self.part.expert_share.sqrt()) as u64;
        }
        let flops = self.size(dispatch.flops) as f64 * share;
        self.compute(family, flops, is_of_bytes, [fresh, kept]);

        self.scratch = self.scratch.max(self.size(dispatch.scratch));
        let elements = |it: &BufferId| self.bytes[it.index()] / plan.buffers[it.index()].dtype.size() as u64;
        let counted = dispatch.reads.iter().map(elements).max().unwrap_or(1);
        dispatch.writes.iter().for_each(|buffer| self.counted[buffer.index()] = counted);
    }

    /// `fresh` bytes were written a moment ago, and `kept` ones are as old as the call before.
    fn compute(&mut self, family: Family, flops: f64, is_of_bytes: bool, [fresh, kept]: [u64; 2]) {
        let cached = |bytes: u64, among: u64| if among <= CACHE_BYTES { bytes } else { 0 };
        let cached_bytes = cached(fresh, fresh) + cached(kept, self.weights.max(kept));
        let work = Work { family, flops, is_of_bytes, cached_bytes, memory_bytes: sum([fresh, kept]) - cached_bytes };
        self.spend(self.part.processor.seconds(self.rates, work));
    }

    fn use_file(&mut self, bytes: u64) {
        self.spend(file_seconds(bytes, self.rates));
    }

    fn spend(&mut self, more: f64) {
        self.unobserved_seconds += more;
        match self.course.events.last_mut() {
            Some(Event::Work { seconds }) => *seconds += more,
            _ => self.course.events.push(Event::Work { seconds: more }),
        }
    }

    fn allocate(&mut self, buffer: BufferId, bytes: u64) {
        let place = self.plan.buffers[buffer.index()].place;
        self.bytes[buffer.index()] = bytes;
        if matches!(place, Place::State(state) if self.part.manifest.states[state as usize].spills.is_some()) {
            return;
        }
        let room = self.rooms.entry(place).or_default();
        *room = bytes.max(*room);
    }

    fn flow(&mut self, exchange: &Exchange) -> Flow {
        match exchange {
            Exchange::AllReduce { bytes, .. } => Flow::AllReduce { bytes: self.size(*bytes) },
            Exchange::AllGather { from, bytes, .. } => {
                let all = sum(bytes.iter().map(|&dim| self.size(dim)));
                Flow::AllGather { own: self.bytes[from.index()].min(all), all }
            }
            Exchange::Messages { send, receive } => {
                let mut sized = |Message { peer, bytes, .. }| (peer, self.size(bytes));
                Flow::Messages { send: send.map(&mut sized), receive: receive.map(&mut sized) }
            }
        }
    }

    fn size(&mut self, dim: DimId) -> u64 {
        self.value(dim).max(0) as u64
    }

    fn holds(&mut self, condition: &Condition<DimId>) -> bool {
        condition.holds(&mut |&dim| self.value(dim))
    }

    fn value(&mut self, dim: DimId) -> i64 {
        self.course.has_guesses |= self.is_from_data[dim.index()];
        self.dims.get(self.plan, dim)
    }
}

/// By dim: whether it follows from something that is read from a buffer.
fn from_data(plan: &Plan) -> Vec<bool> {
    let (mut variables, mut dims) = (vec![false; plan.variables as usize], vec![false; plan.dims.len()]);
    loop {
        let before = variables.clone();
        Step::visit(&plan.steps, &mut |step| match step {
            Step::Read { variable, .. } => variables[variable.index()] = true,
            Step::Assign(pairs) => pairs.iter().for_each(|(to, dim)| variables[to.index()] |= dims[dim.index()]),
            _ => {}
        });
        if variables == before {
            return dims;
        }
        for (at, &expr) in plan.dims.iter().enumerate() {
            dims[at] = match expr {
                DimExpr::Variable(variable) => variables[variable.index()],
                _ => expr.operands().any(|operand| dims[operand.index()]),
            };
        }
    }
}
