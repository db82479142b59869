//! A server of files on loopback, which notes what it is asked for.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct SymbolServer {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl SymbolServer {
    /// `respond` returns the whole HTTP response for a path. The server runs until the tests end.
    pub fn start(respond: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let noted = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|it| it.split(' ').nth(1)).unwrap_or_default();
                noted.lock().unwrap().push(path.to_owned());
                let _ = stream.write_all(&respond(path)); // the client may have hung up
            }
        });
        Self { url, requests }
    }

    /// Starts a server that has only this file.
    pub fn with_file(path: String, content: Vec<u8>) -> Self {
        Self::start(move |asked| Self::response((asked == path).then_some(&content)))
    }

    pub fn response(content: Option<&[u8]>) -> Vec<u8> {
        let (status, body) = content.map_or(("404 Not Found", &[][..]), |it| ("200 OK", it));
        let size = body.len();
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n");
        [head.as_bytes(), body].concat()
    }

    /// The paths that were asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
