//! One rank's sockets to the others. They have abstract names, which the unique id begins, so no file is left behind.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

/// What a correct program may meet: an `ncclResult_t`, and the text for `ncclGetLastError`.
pub struct Failure(pub u32, pub String);

const SYSTEM_ERROR: u32 = 2;
const INVALID_USAGE: u32 = 5;
const REMOTE_ERROR: u32 = 6;

/// What a rank says that it is doing, and the bytes that it has for the peer.
pub(super) type Message = (String, Vec<u8>);

/// It is never freed, so that a stale handle is noticed.
pub struct Communicator {
    pub rank: usize,
    pub size: usize,
    pub device: usize,
    /// How long a rank waits for another before that counts as a hang.
    pub(super) patience: Duration,
    /// By peer. There are none once it is closed.
    sockets: Mutex<Vec<Option<Arc<UnixStream>>>>,
    is_closed: AtomicBool,
    pub failure: OnceLock<Failure>,
}

pub fn unique_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("gpu-sim-{}-{now}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Tries until it succeeds or the patience is gone.
fn persist<T>(patience: Duration, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(2)),
            result => return result,
        }
    }
}

fn write_bytes(mut socket: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&bytes.len().to_le_bytes())?;
    socket.write_all(bytes)
}

fn read_bytes(mut socket: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; _];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

/// Each rank calls those below it, and says who it is.
fn connect(id: &str, rank: usize, size: usize, patience: Duration) -> io::Result<Vec<Option<Arc<UnixStream>>>> {
    let address = |rank: usize| SocketAddr::from_abstract_name(format!("{id}/{rank}"));
    let (listener, mut sockets) = (UnixListener::bind_addr(&address(rank)?)?, vec![None; size]);
    listener.set_nonblocking(true)?;
    for (peer, place) in sockets[..rank].iter_mut().enumerate() {
        let socket = persist(patience, || UnixStream::connect_addr(&address(peer)?))?;
        write_bytes(&socket, &[rank as u8])?;
        *place = Some(Arc::new(socket));
    }
    for _ in rank + 1..size {
        let (socket, _) = persist(patience, || listener.accept())?;
        let place = sockets.get_mut(usize::from(read_bytes(&socket)?[0])).ok_or(ErrorKind::InvalidData)?;
        *place = Some(Arc::new(socket));
    }
    for socket in sockets.iter().flatten() {
        socket.set_read_timeout(Some(patience)).and(socket.set_write_timeout(Some(patience)))?;
    }
    Ok(sockets)
}

impl Communicator {
    /// Returns once all the ranks have joined. They count as being on one host.
    pub fn join(id: &str, rank: usize, size: usize, device: usize, patience: Duration) -> Result<Self, Failure> {
        let lost = |error: io::Error| Failure(SYSTEM_ERROR, format!("not all of {size} ranks have joined: {error}"));
        let sockets = Mutex::new(connect(id, rank, size, patience).map_err(lost)?);
        let (is_closed, failure) = Default::default();
        let own = Communicator { rank, size, device, patience, sockets, is_closed, failure };

        let greetings: Vec<_> = own.others().map(|peer| (peer, (String::new(), vec![device as u8]))).collect();
        let heard = Self::exchange(&greetings.iter().map(|(peer, it)| (&own, *peer, it)).collect::<Vec<_>>());
        let mut devices = heard.map(|it| Ok(it?.1[0])).collect::<io::Result<Vec<u8>>>().map_err(lost)?;
        devices.insert(rank, device as u8);
        match (0..size).find(|&later| devices[..later].contains(&devices[later])) {
            Some(later) => Err(Failure(INVALID_USAGE, format!("rank {later} is on the same GPU as another"))),
            None => Ok(own),
        }
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&peer| peer != self.rank)
    }

    fn socket(&self, peer: usize) -> io::Result<Arc<UnixStream>> {
        let sockets = self.sockets.lock().expect("no holder panics");
        sockets.get(peer).cloned().flatten().ok_or(ErrorKind::NotConnected.into())
    }

    /// Sends each message to its peer, and gives one from that peer for each.
    pub(super) fn exchange(messages: &[(&Self, usize, &Message)]) -> std::vec::IntoIter<io::Result<Message>> {
        let write = |own: &Self, peer: usize| {
            let (socket, mut for_peer) =
                (own.socket(peer)?, messages.iter().filter(|it| std::ptr::eq(it.0, own) && it.1 == peer));
            for_peer.try_for_each(|(.., (text, bytes))| {
                write_bytes(&socket, text.as_bytes()).and_then(|()| write_bytes(&socket, bytes))
            })
        };
        let read = |&(own, peer, _): &(&Self, usize, _)| {
            let socket = own.socket(peer)?;
            Ok((String::from_utf8_lossy(&read_bytes(&socket)?).into_owned(), read_bytes(&socket)?))
        };
        // A socket holds only so much, so each has a thread to write to it. What goes wrong shows in the reading too.
        std::thread::scope(|threads| {
            for (at, &(own, peer, _)) in messages.iter().enumerate() {
                if !messages[..at].iter().any(|it| std::ptr::eq(it.0, own) && it.1 == peer) {
                    threads.spawn(move || write(own, peer).ok());
                }
            }
            messages.iter().map(read).collect::<Vec<_>>().into_iter()
        })
    }

    /// NCCL's kernel goes on waiting for a peer that is gone, until the program sees the error and aborts the
    /// communicator. Returns whether it has.
    pub(super) fn await_abort(&self, peer: usize) -> bool {
        self.failure.get_or_init(|| Failure(REMOTE_ERROR, format!("the connection to rank {peer} was closed")));
        persist(self.patience, || if self.is_closed() { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }).is_ok()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        let mut sockets = self.sockets.lock().expect("no holder panics");
        sockets.drain(..).flatten().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}
