//! A read-only HTTP/1 server on one thread, in which all that a client can hold has a bound.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// One more pushes out an old one, so that idle connections cannot lock a scraper out.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// How many different pages may be in the middle of being sent.
const MAX_BODIES: usize = 4;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_RECEIVE: Duration = Duration::from_secs(30);
const TIME_TO_HANG_UP: Duration = Duration::from_secs(1);
/// The pause after a failure such as running out of descriptors, which would recur at once.
const BACK_OFF: Duration = Duration::from_millis(50);

pub(super) type Body = Arc<Vec<u8>>;

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    /// Whole lines.
    pub headers: &'static str,
    pub body: Body,
}

impl Response {
    pub(super) fn text(status: &'static str, text: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", headers: "", body: Arc::new(text.into()) }
    }
}

pub(super) trait Site {
    fn get(&mut self, path: &str, gzip: bool) -> Response;
    fn count_bad_client(&mut self);
}

enum Phase {
    Asking(Vec<u8>),
    Receiving {
        head: String,
        body: Body,
        sent: usize,
    },
    /// Closing a socket with unread input resets it, and the client could lose the response.
    HangingUp,
}

struct Client {
    stream: TcpStream,
    phase: Phase,
    deadline: Instant,
}

pub(super) fn serve(listener: TcpListener, mut site: impl Site) {
    // Oldest first.
    let mut clients: Vec<Client> = Vec::new();
    loop {
        let mut ready = wait(&listener, &clients).into_iter();
        let (has_caller, now) = (ready.next() == Some(true), Instant::now());
        clients.retain_mut(|client| {
            let is_open = ready.next() != Some(true) || client.advance(&mut site);
            if is_open && client.deadline <= now {
                client.turn_away(&mut site);
            }
            is_open && client.deadline > now
        });
        if has_caller {
            accept(&listener, &mut clients);
        }
        while let Some(at) = surplus(&clients) {
            clients.remove(at).turn_away(&mut site);
        }
    }
}

/// Whether the listener, and then each client, is ready.
fn wait(listener: &TcpListener, clients: &[Client]) -> Vec<bool> {
    let wanted = |client: &Client| if client.body().is_some() { PollFlags::OUT } else { PollFlags::IN };
    let mut fds = vec![PollFd::new(listener, PollFlags::IN)];
    fds.extend(clients.iter().map(|client| PollFd::new(&client.stream, wanted(client))));
    let timeout = clients.iter().map(|client| client.deadline.saturating_duration_since(Instant::now())).min();
    if poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()).is_err() {
        std::thread::sleep(BACK_OFF);
    }
    fds.iter().map(|fd| !fd.revents().is_empty()).collect()
}

fn accept(listener: &TcpListener, clients: &mut Vec<Client>) {
    let accepted = listener.accept().and_then(|(stream, _)| {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Client { stream, phase: Phase::Asking(Vec::new()), deadline: Instant::now() + TIME_TO_ASK })
    });
    match accepted {
        Ok(client) => clients.push(client),
        Err(error) if is_brief(&error) => {}
        Err(_) => std::thread::sleep(BACK_OFF),
    }
}

/// The place of a client that has to go, if a limit is exceeded.
fn surplus(clients: &[Client]) -> Option<usize> {
    if clients.len() > MAX_CLIENTS {
        // The newest has had no chance to ask yet.
        return Some(clients[..MAX_CLIENTS].iter().position(|client| client.body().is_none()).unwrap_or(0));
    }
    let mut bodies: Vec<_> = clients.iter().filter_map(Client::body).map(Arc::as_ptr).collect();
    bodies.sort_unstable();
    bodies.dedup();
    clients.iter().position(|client| client.body().is_some()).filter(|_| bodies.len() > MAX_BODIES)
}

fn is_brief(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Client {
    fn body(&self) -> Option<&Body> {
        if let Phase::Receiving { body, .. } = &self.phase { Some(body) } else { None }
    }

    fn turn_away(&self, site: &mut impl Site) {
        if !matches!(self.phase, Phase::HangingUp) {
            site.count_bad_client();
        }
    }

    /// Does what can be done without waiting, and says whether the connection is still of use.
    fn advance(&mut self, site: &mut impl Site) -> bool {
        self.receive(site).and_then(|()| self.send()).map_or_else(|error| is_brief(&error), |()| true)
    }

    fn receive(&mut self, site: &mut impl Site) -> io::Result<()> {
        if self.body().is_some() {
            return Ok(());
        }
        let mut buffer = [0; 4096];
        let length = self.stream.read(&mut buffer)?;
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let Phase::Asking(request) = &mut self.phase else { return Ok(()) };
        request.extend(&buffer[..length]);
        if let Some((Response { status, content_type, headers, body }, wants_body)) = answer(request, site) {
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n{headers}Connection: close\r\n\r\n",
                body.len()
            );
            self.phase = Phase::Receiving { head, body: if wants_body { body } else { Body::default() }, sent: 0 };
            self.deadline = Instant::now() + TIME_TO_RECEIVE;
        }
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        let Phase::Receiving { head, body, sent } = &mut self.phase else { return Ok(()) };
        while *sent < head.len() + body.len() {
            let rest = if *sent < head.len() { &head.as_bytes()[*sent..] } else { &body[*sent - head.len()..] };
            *sent += self.stream.write(rest)?;
        }
        (self.phase, self.deadline) = (Phase::HangingUp, Instant::now() + TIME_TO_HANG_UP);
        self.stream.shutdown(Shutdown::Write)
    }
}

/// The response and whether its body is sent, or `None` while the request is incomplete.
fn answer(bytes: &[u8], site: &mut impl Site) -> Option<(Response, bool)> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    let refusal = match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) if matches!(request.method, Some("GET" | "HEAD")) => {
            let path = request.path?.split('?').next()?;
            let encodings = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("accept-encoding"));
            let gzip = encodings.filter_map(|header| str::from_utf8(header.value).ok()).any(accepts_gzip);
            return Some((site.get(path, gzip), request.method == Some("GET")));
        }
        Ok(httparse::Status::Complete(_)) => {
            Response { headers: "Allow: GET, HEAD\r\n", ..Response::text("405 Method Not Allowed", "read only\n") }
        }
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Response::text("431 Request Header Fields Too Large", "the request is too large\n")
        }
        Err(_) => Response::text("400 Bad Request", "expected plain HTTP/1\n"),
    };
    site.count_bad_client();
    Some((refusal, true))
}

fn accepts_gzip(encodings: &str) -> bool {
    encodings.split(',').any(|encoding| {
        let (name, weight) = encoding.split_once(';').unwrap_or((encoding, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|weight| weight.parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_used_only_where_it_is_accepted() {
        assert!(["gzip", "br, GZIP ;q=0.5"].into_iter().all(accepts_gzip));
        assert!(!["", "identity", "gzip; q=0", "gzipx"].into_iter().any(accepts_gzip));
    }

    #[test]
    fn the_oldest_reader_goes_when_too_many_pages_are_held() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let client = |phase| Client { stream: stream.try_clone().unwrap(), phase, deadline: Instant::now() };
        let reader = |body: Body| client(Phase::Receiving { head: String::new(), body, sent: 0 });
        let shared = Body::default();
        let mut clients = vec![client(Phase::Asking(Vec::new()))];
        clients.extend((0..10).map(|_| reader(shared.clone())));
        clients.extend((1..MAX_BODIES).map(|_| reader(Body::default())));
        assert_eq!(surplus(&clients), None);
        clients.push(reader(Body::default()));
        assert_eq!(surplus(&clients), Some(1));
    }
}
