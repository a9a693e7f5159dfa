//! The inside of a sandbox process: it limits itself, and then answers jobs until its input ends.

use std::io::{self, BufReader, BufWriter, Read, Write};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::job::{Frames, Job, Kept, RawReply, Reply};

/// A job's name, and the function that decodes and runs it.
pub(crate) type Handler = (
    &'static str,
    fn(&[u8], Frames<'_>, &mut Kept) -> io::Result<RawReply>,
);

pub(crate) fn handler<J: Job>() -> Handler {
    (J::NAME, |job, input, kept| {
        if !J::USES_KEPT {
            *kept = None;
        }
        // serde's message could quote a Secret.
        let job: J =
            serde_json::from_slice(job).map_err(|_| io::Error::other("the job is unreadable"))?;
        let Reply { output, parts } = job.run(input, kept);
        Ok(Reply {
            output: serde_json::to_vec(&output)?,
            parts,
        })
    })
}

/// Answers jobs from standard input on standard output, with at most `memory_bytes` of heap and stacks.
pub(crate) fn serve(memory_bytes: u64, handlers: &[Handler]) -> io::Result<()> {
    let limit = |value| Rlimit {
        current: Some(value),
        maximum: Some(value),
    };
    setrlimit(Resource::Data, limit(memory_bytes))?;
    // Running out of memory aborts, and a core file would hold the payload's Secrets.
    setrlimit(Resource::Core, limit(0))?;
    // An operator that is killed cannot end a job that is still computing.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;

    let mut input = BufReader::new(io::stdin().lock());
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut kept = None;
    while let Ok(name) = read_frame(&mut input) {
        let found = handlers.iter().find(|(known, _)| known.as_bytes() == name);
        let (_, handle) = found.ok_or_else(|| io::Error::other("the job is unknown"))?;
        let job = read_frame(&mut input)?;
        let mut frames =
            std::iter::from_fn(|| read_frame(&mut input).ok().filter(|it| !it.is_empty())).fuse();
        write_reply(&mut output, handle(&job, &mut frames, &mut kept)?)?;
        frames.for_each(drop);
    }
    Ok(())
}

fn read_frame(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut frame = vec![0; usize::try_from(u64::from_le_bytes(length)).map_err(io::Error::other)?];
    input.read_exact(&mut frame)?;
    Ok(frame)
}

fn write_reply(output: &mut impl Write, reply: RawReply) -> io::Result<()> {
    let number = |value: usize| (value as u64).to_le_bytes();
    output.write_all(&number(reply.size()))?;
    output.write_all(&number(reply.parts.len()))?;
    for frame in [reply.output].into_iter().chain(reply.parts) {
        output.write_all(&number(frame.len()))?;
        output.write_all(&frame)?;
    }
    output.flush()
}
