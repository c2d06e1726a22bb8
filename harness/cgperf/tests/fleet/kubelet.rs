//! A stand-in for the PodResources socket of a kubelet that pins nothing. The lab has the real one.

use std::os::unix::net::UnixListener;

use crate::node::Node;

/// Answers every call with an empty message, until the tests end.
pub(crate) fn start(node: &Node) {
    let dir = node.root().join("var/lib/kubelet/pod-resources");
    std::fs::create_dir_all(&dir).unwrap();
    let listener = UnixListener::bind(dir.join("kubelet.sock")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            stream.set_nonblocking(true).unwrap();
            runtime.block_on(answer(stream));
        }
    });
}

async fn answer(stream: std::os::unix::net::UnixStream) {
    let mut connection = h2::server::handshake(tokio::net::UnixStream::from_std(stream).unwrap()).await.unwrap();
    // A request that is dropped before its end resets its stream.
    let mut requests = Vec::new();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        requests.push(request);
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        body.send_data(vec![0; 5].into(), false).unwrap();
        let status = (http::HeaderName::from_static("grpc-status"), http::HeaderValue::from_static("0"));
        body.send_trailers(http::HeaderMap::from_iter([status])).unwrap();
    }
}
