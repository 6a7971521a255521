//! A relay inside this process, through which the driver reaches a server that it cannot reach properly itself.
//!
//! The driver takes neither a stream nor a TLS configuration. So it connects to a private socket without TLS, we
//! secure the real connection and help with the login, and then bytes are copied until either side closes.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, copy, split};
use tokio::net::TcpStream;

/// Only Linux has sockets that need no file and leave none behind.
pub(super) const IS_AVAILABLE: bool = cfg!(target_os = "linux");

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub(super) type Stream = Box<dyn Duplex>;

/// A new name for a socket, which the driver takes for a path.
pub(super) fn private_path() -> String {
    format!("\0crosslock-{}", crate::store::unique_token())
}

/// Runs the driver's `connect`, which must lead to `path`. `log_in` takes the driver's stream, and gives it back
/// together with the server's once the two understand each other.
pub(super) async fn through<C, F: Future<Output = sqlx::Result<(Stream, Stream)>>>(
    path: &str,
    connect: impl Future<Output = sqlx::Result<C>>,
    log_in: impl FnOnce(Stream) -> F,
) -> sqlx::Result<C> {
    let relay = async {
        let (driver, server) = log_in(accept(path).await?).await?;
        let ((mut requests, mut to_driver), (mut replies, mut to_server)) = (split(driver), split(server));
        tokio::spawn(async move {
            tokio::select! {
                _ = copy(&mut requests, &mut to_server) => {}
                _ = copy(&mut replies, &mut to_driver) => {}
            }
        });
        Ok(())
    };
    // The relay goes first, to listen before the driver connects, and so that its error is the one given.
    Ok(futures_util::future::try_join(relay, connect).await?.1)
}

#[cfg(target_os = "linux")]
async fn accept(path: &str) -> io::Result<Stream> {
    let listener = tokio::net::UnixListener::bind(path)?;
    loop {
        // Any other process would be logged in with our password and certificate.
        let (stream, _) = listener.accept().await?;
        if stream.peer_cred()?.pid() == Some(std::process::id() as i32) {
            return Ok(Box::new(stream));
        }
    }
}

#[cfg(not(target_os = "linux"))]
async fn accept(_: &str) -> io::Result<Stream> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Connects to the server, at a host or at the path of a socket.
pub(super) async fn open(socket: Option<&std::path::Path>, host: &str, port: u16) -> io::Result<Stream> {
    #[cfg(unix)]
    if let Some(path) = socket {
        return Ok(Box::new(tokio::net::UnixStream::connect(path).await?));
    }
    #[cfg(not(unix))]
    if socket.is_some() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no Unix sockets"));
    }
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
