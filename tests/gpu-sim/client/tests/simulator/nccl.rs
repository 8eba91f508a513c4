//! The stand-in for NCCL, with a thread for each rank.

use std::sync::{Barrier, OnceLock};

use cudarc::nccl::sys::ncclDataType_t::{ncclFloat32, ncclUint32};
use cudarc::nccl::sys::ncclRedOp_t::ncclSum;
use cudarc::nccl::sys::ncclResult_t::*;
use cudarc::nccl::sys::{self, ncclComm_t, ncclResult_t};
use gpu_sim::Settings;

use crate::gpu::*;

/// Calls NCCL with pointers and streams of the driver's types, and gives its status.
macro_rules! nccl {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass valid host pointers, and the simulator checks all else.
        unsafe { sys::$name($($argument),*) }
    };
}

struct Rank {
    gpu: Gpu,
    number: i32,
    joined: ncclResult_t,
    comm: ncclComm_t,
}

impl Rank {
    fn stream(&self) -> sys::cudaStream_t {
        self.gpu.stream.cast()
    }

    fn sum(&self, from: u64, to: u64, count: usize) -> ncclResult_t {
        nccl!(ncclAllReduce(from as _, to as _, count, ncclUint32, ncclSum, self.comm, self.stream()))
    }

    fn send(&self, from: u64, peer: i32) {
        assert_eq!(nccl!(ncclSend(from as _, 1, ncclUint32, peer, self.comm, self.stream())), ncclSuccess);
    }

    fn receive(&self, to: u64, peer: i32) {
        assert_eq!(nccl!(ncclRecv(to as _, 1, ncclUint32, peer, self.comm, self.stream())), ncclSuccess);
    }
}

/// Runs a rank on each of these devices.
fn ranks(devices: &[i32], patience: u32, body: impl Fn(Rank) + Sync) {
    let (id, size) = (&OnceLock::new(), devices.len() as i32);
    let run = &|number: i32, device: i32| {
        let gpu = Gpu::on(device, Settings { devices: 3, patience, ..Settings::default() });
        let id = *id.get_or_init(|| cudarc::nccl::result::get_uniqueid().unwrap());
        let mut comm = std::ptr::null_mut();
        let joined = nccl!(ncclCommInitRank(&mut comm, size, id, number));
        body(Rank { gpu, number, joined, comm });
    };
    std::thread::scope(|threads| {
        (0..).zip(devices).for_each(|(number, &device)| drop(threads.spawn(move || run(number, device))));
    });
}

#[test]
fn collectives_give_what_the_guide_says() {
    ranks(&[0, 1, 2], 120, |rank| {
        let (gpu, own) = (&rank.gpu, rank.number as u32);
        // More than a socket holds.
        let long = gpu.upload(&vec![own + 1; 1 << 18]);
        assert_eq!(rank.sum(long, long, 1 << 18), ncclSuccess);
        assert_eq!(gpu.download(long + (1 << 20) - 4, 1), [6]);

        let (from, to) = (gpu.upload(&[(own as f32 + 0.5).to_bits(), own]), gpu.allocate(6));
        nccl!(ncclAllReduce(from as _, to as _, 1, ncclFloat32, ncclSum, rank.comm, rank.stream()));
        nccl!(ncclAllGather((from + 4) as _, (to + 4) as _, 1, ncclUint32, rank.comm, rank.stream()));
        nccl!(ncclBroadcast((from + 4) as _, (to + 16) as _, 1, ncclUint32, 2, rank.comm, rank.stream()));
        nccl!(ncclGroupStart());
        rank.send(from + 4, (rank.number + 1) % 3);
        rank.receive(to + 20, (rank.number + 2) % 3);
        nccl!(ncclGroupEnd());
        assert_eq!(gpu.download(to, 6), [4.5f32.to_bits(), 0, 1, 2, 2, (own + 2) % 3]);
        assert_eq!(gpu.sim.take_counters().collectives, 5);
    });
}

#[test]
fn ranks_that_differ_in_count_type_or_order_would_hang() {
    ranks(&[0, 1], 120, |rank| {
        let data = rank.gpu.upload(&[1, 2]);
        rank.sum(data, data, 1 + rank.number as usize);
        rank.gpu.expect_fault(&["would hang", "all-reduce of 1 uint32", "all-reduce of 2 uint32"]);
    });
    ranks(&[0, 1], 120, |rank| {
        let (data, element) = (rank.gpu.upload(&[1]), [ncclUint32, ncclFloat32][rank.number as usize]);
        nccl!(ncclAllReduce(data as _, data as _, 1, element, ncclSum, rank.comm, rank.stream()));
        rank.gpu.expect_fault(&["would hang", "1 uint32", "1 float32"]);
    });
    ranks(&[0, 1], 120, |rank| {
        let data = rank.gpu.upload(&[1, 2]);
        rank.send(data, 1 - rank.number);
        rank.receive(data + 4, 1 - rank.number);
        rank.gpu.expect_fault(&["would hang", "is at a send of 1 uint32, and rank", " at a send"]);
    });
}

#[test]
fn a_ring_of_sends_outside_a_group_would_hang() {
    ranks(&[0, 1, 2], 3, |rank| {
        let data = rank.gpu.upload(&[1, 2]);
        rank.send(data, (rank.number + 1) % 3);
        rank.receive(data + 4, (rank.number + 2) % 3);
        rank.gpu.expect_fault(&["would hang", "does not come"]);
    });
}

#[test]
fn two_ranks_cannot_share_a_gpu() {
    ranks(&[0, 1, 1], 120, |rank| assert_eq!(rank.joined, ncclInvalidUsage));
}

#[test]
fn buffers_must_be_on_the_device_written_and_ordered() {
    ranks(&[0], 120, |rank| {
        let (data, on_host) = (rank.gpu.upload(&[1, 2, 3]), [0_u32]);
        assert_eq!(rank.sum(on_host.as_ptr() as u64, data, 1), ncclInvalidArgument);
        rank.gpu.expect_fault(&["ncclAllReduce", "not in the memory of the communicator's device"]);
        assert_eq!(rank.sum(data, data + 4, 2), ncclInvalidArgument);
        rank.gpu.expect_fault(&["overlap"]);
        rank.sum(rank.gpu.allocate(1), data, 1);
        rank.gpu.expect_fault(&["unwritten"]);
    });
    ranks(&[0], 120, |rank| {
        let (data, other) = (rank.gpu.upload(&[1]), make!(cuStreamCreate(1)));
        ok!(cuMemsetD32Async(data, 7, 1, other));
        rank.sum(data, data, 1);
        rank.gpu.expect_fault(&["without an event", "a call of NCCL", "a memset"]);
    });
}

#[test]
fn a_call_whose_peer_is_gone_blocks_until_it_is_aborted() {
    let gone = Barrier::new(2);
    ranks(&[0, 1], 120, |rank| {
        let comm = rank.comm as usize;
        if rank.number == 1 {
            nccl!(ncclCommAbort(comm as _));
            gone.wait();
            return;
        }
        gone.wait();
        let data = rank.gpu.upload(&[1]);
        rank.sum(data, data, 1);
        let watcher = std::thread::spawn(move || {
            let mut status = ncclSuccess;
            while status == ncclSuccess {
                std::thread::sleep(std::time::Duration::from_millis(5));
                nccl!(ncclCommGetAsyncError(comm as _, &mut status));
            }
            nccl!(ncclCommAbort(comm as _));
            status
        });
        assert_eq!((rank.gpu.download(data, 1), watcher.join().unwrap()), (vec![!0], ncclRemoteError));
    });
}
