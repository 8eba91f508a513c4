//! Walks one rank's plan as a run would, with sizes in place of data.

use onrush_artifact::{
    BufferId, Condition, DType, DimExpr, DimId, DimValues, Dispatch, Entry, Exchange, Footprint, MAIN_ENTRY, Manifest,
    Message, Place, Plan, Port, Step, VariableId,
};

use super::Rates;
use super::course::{Course, Event, Flow, Memory, Transfer, sum};
use super::roofline::{CACHE_BYTES, Family, Processor, Work, file_seconds};
use super::workload::Workload;

/// How often a loop is taken to run if data decides when it ends.
pub(super) const GUESSED_ROUNDS: i64 = 16;
/// A walk ends its loops here, to keep its own time in bounds.
const MOST_STEPS: u64 = 5_000_000;

/// One rank's plans, and what the cost model needs to know of their kernels.
#[derive(Clone)]
pub(super) struct Part {
    pub manifest: Manifest,
    /// By kernel.
    pub families: Vec<Family>,
    pub processor: Processor,
    /// A memory budget that the plans do not keep to yet. The weights that it has no room for would be streamed.
    pub room: Option<u64>,
}

/// Is told of each step once it has been taken, with the seconds that it took itself.
type Observer<'a> = dyn FnMut(&Plan, &Step, f64, &mut DimValues) + 'a;

impl Part {
    pub fn course(&self, workload: &Workload, rates: Rates) -> Course {
        self.observed_course(workload, rates, &mut |_, _, _, _| {})
    }

    pub fn observed_course(&self, workload: &Workload, rates: Rates, observe: &mut Observer) -> Course {
        let (manifest, entry) = (&self.manifest, workload.entry_of(&self.manifest));
        let (shapes, mut dims) = (self.input_shapes(entry, workload), DimValues::default());
        let plan = entry.plans.iter().find(|plan| {
            dims.start(plan, |input, axis| shapes[input][axis], |input| entry.inputs[input].default.is_none());
            plan.guards.iter().all(|guard| guard.holds(&mut |&dim| dims.get(plan, dim)))
        });
        let Some(plan) = plan else { return Course::default() };

        let input_bytes = |input: usize| {
            let element = entry.inputs[input].dtype.size() as u64;
            shapes[input].iter().fold(element, |bytes, &size| bytes.saturating_mul(size as u64))
        };
        let bytes = plan.buffers.iter().map(|buffer| match buffer.place {
            Place::Input(input) => input_bytes(input as usize),
            Place::Weight(weight) => manifest.weights[weight.index()].size,
            _ => 0,
        });
        let is_resident = manifest.budget.as_ref().map_or(vec![true; manifest.weights.len()], |budget| {
            Footprint::new(manifest, budget).allot(manifest, budget.bytes, 1).is_resident
        });
        let sparse = || manifest.sparsity.iter().filter(|note| note.choice == "sparse");
        let (zeros, elements) = (sum(sparse().map(|note| note.zeros)), sum(sparse().map(|note| note.elements)));
        let mut walk = Walk {
            part: self,
            plan,
            rates,
            dims,
            density: 1.0 - zeros as f64 / elements.max(1) as f64,
            weights: sum(manifest.weights.iter().zip(&is_resident).map(|(it, &is)| if is { it.size } else { 0 })),
            is_resident,
            bytes: bytes.collect(),
            counted: vec![1; plan.buffers.len()],
            rooms: vec![],
            scratch: 0,
            started: vec![0; plan.collectives.len()],
            steps: 0,
            is_from_data: from_data(plan),
            course: Course::default(),
            unobserved_seconds: 0.0,
            observe,
        };
        walk.steps(&plan.steps);

        let is_given = |&input: &usize| entry.inputs[input].default.is_none() && !self.carries(entry, input);
        let input_bytes = sum((0..shapes.len()).filter(is_given).map(input_bytes));
        let rooms = |is_state: bool| {
            sum(walk.rooms.iter().filter(|(place, _)| matches!(place, Place::State(_)) == is_state).map(|room| room.1))
        };
        let activations = sum([rooms(false), input_bytes, walk.scratch]);
        let mut memory = Memory { weights: walk.weights, activations, state: rooms(true) };
        if let Some(excess) = self.room.and_then(|room| memory.total().checked_sub(room)) {
            // A budget streams weights first, then tiles activations, then spills state.
            let (mut left, weights) = (excess, memory.weights);
            for bytes in [&mut memory.weights, &mut memory.activations, &mut memory.state] {
                (*bytes, left) = (bytes.saturating_sub(left), left.saturating_sub(*bytes));
            }
            walk.course.events.insert(0, Event::Work { seconds: file_seconds(weights - memory.weights, rates) });
        }
        Course { input_bytes, memory, ..walk.course }
    }

    fn carries(&self, entry: &Entry, input: usize) -> bool {
        entry.name != MAIN_ENTRY && self.manifest.states.iter().any(|state| state.input as usize == input)
    }

    pub fn input_shapes(&self, entry: &Entry, workload: &Workload) -> Vec<Vec<i64>> {
        let shape = |(input, port): (usize, &Port)| match &port.default {
            Some(default) if !self.carries(entry, input) => default.shape.clone(),
            _ => (0..port.shape.len()).map(|axis| workload.size(port, axis)).collect(),
        };
        entry.inputs.iter().enumerate().map(shape).collect()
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
    rooms: Vec<(Place, u64)>,
    scratch: u64,
    /// By collective: its latest transfer.
    started: Vec<usize>,
    steps: u64,
    /// By dim.
    is_from_data: Vec<bool>,
    course: Course,
    unobserved_seconds: f64,
    observe: &'a mut Observer<'a>,
}

impl Walk<'_> {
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
            Step::Load { buffer, weight, .. } => {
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
            _ => 1.0,
        };
        let is_of_bytes = family == Family::Product
            && read(|place| matches!(place, Place::Slot(_) | Place::Input(_)))
                .any(|buffer| matches!(plan.buffers[buffer.index()].dtype, DType::U8 | DType::I8));

        // A table is read only where it is looked up, so weights are at most what the result leaves of the traffic.
        let (all, written) = (self.size(dispatch.bytes), sum(dispatch.writes.iter().map(|it| self.bytes[it.index()])));
        let states = read(|place| matches!(place, Place::State(_))).map(|buffer| self.bytes[buffer.index()]);
        let kept = sum(weights.into_iter().chain(states)).min(all - written.min(all / 2));
        let flops = self.size(dispatch.flops) as f64 * share;
        self.compute(family, flops, is_of_bytes, [all - kept, kept]);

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
        match self.rooms.iter_mut().find(|(other, _)| *other == place) {
            Some((_, room)) => *room = bytes.max(*room),
            None => self.rooms.push((place, bytes)),
        }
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
