//! A client for the two calls of kubelet's PodResources API, which is gRPC on a Unix socket.
//!
//! The messages name only the fields that cgperf reads.

use std::path::Path;
use std::time::Duration;

use h2::client::SendRequest;
use prost::Message;
use prost::bytes::Bytes;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// A gRPC message begins with a byte that says whether it is compressed, and four that give its length.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
pub(super) struct Allocatable {
    #[prost(int64, repeated, tag = "2")]
    pub cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub memory: Vec<MemoryBlock>,
}

#[derive(Message)]
pub(super) struct PodList {
    #[prost(message, repeated, tag = "1")]
    pub pods: Vec<PodResources>,
}

#[derive(Message)]
pub(super) struct PodResources {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<ContainerResources>,
}

#[derive(Message)]
pub(super) struct ContainerResources {
    /// Those that it has to itself.
    #[prost(int64, repeated, tag = "3")]
    pub cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub memory: Vec<MemoryBlock>,
}

#[derive(Message)]
pub(super) struct MemoryBlock {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(message, optional, tag = "3")]
    pub topology: Option<Topology>,
}

#[derive(Message)]
pub(super) struct Topology {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NumaNode>,
}

#[derive(Message)]
pub(super) struct NumaNode {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

type Failure = Box<dyn std::error::Error>;

pub(super) fn ask(socket: &Path) -> Result<(Allocatable, PodList), Failure> {
    let exchange = async {
        let (client, connection) = h2::client::handshake(tokio::net::UnixStream::connect(socket).await?).await?;
        tokio::spawn(connection);
        Ok((call(&client, "GetAllocatableResources").await?, call(&client, "List").await?))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, exchange).await });
    answer.map_err(|_| format!("no answer in {} s", TIME_LIMIT.as_secs()))?
}

/// Both calls take an empty message.
async fn call<Answer: Message + Default>(client: &SendRequest<Bytes>, method: &str) -> Result<Answer, Failure> {
    let request = http::Request::post(format!("http://localhost/v1.PodResourcesLister/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (response, mut sending) = client.clone().ready().await?.send_request(request, false)?;
    sending.send_data(Bytes::from_static(&[0; PREFIX_BYTES]), true)?;

    let (head, mut stream) = response.await?.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(chunk.len())?;
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(format!("the answer to {method} is over {MAX_ANSWER_BYTES} bytes").into());
        }
    }
    // A refusal has its status among the headers, and no trailers.
    let status = stream.trailers().await?.unwrap_or(head.headers);
    let field = |name| status.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if field("grpc-status") != "0" {
        return Err(format!("{method} failed with status {}: {}", field("grpc-status"), field("grpc-message")).into());
    }
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[0, length @ ..], message)) if u32::from_be_bytes(length) as usize == message.len() => {
            Ok(Answer::decode(message)?)
        }
        _ => Err(format!("the answer to {method} is not one plain message").into()),
    }
}
