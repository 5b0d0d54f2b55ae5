//! Corrects the budget for what only a finding can show: that seemingly useful kernel time was lost.

use model::evidence::{Evidence, ThrottleReason};
use model::{Finding, Job, Owner, Severity, TimeClass};

pub fn rebook(job: &mut Job, findings: &mut [Finding]) {
    for finding in findings.iter() {
        let mut raise = |gpu: usize, class, seconds: f64| job.gpus[gpu].gpu_time.raise(class, seconds);
        match &finding.evidence {
            // The fold leaves a power cap out, as most are routine.
            Evidence::Throttled(capped) if capped.reason == ThrottleReason::PowerLimit => {
                if let Some((own, peers)) = capped.clock.zip(capped.peers_clock) {
                    raise(
                        finding.gpus[0],
                        TimeClass::Throttled,
                        capped.throttled_seconds * (1.0 - own / peers),
                    );
                }
            }
            Evidence::Stall(stall) if finding.lost_gpu_seconds.is_some() => {
                for gpu in &stall.spinning_gpus {
                    raise(*gpu, TimeClass::Waiting, stall.stalled_seconds * stall.busy_ratio);
                }
            }
            Evidence::Straggler(straggler) if finding.severity != Severity::Note => {
                rebook_straggler(job, finding, straggler);
            }
            _ => {}
        }
    }
    job.sum_gpu_time();
    for finding in findings.iter_mut().filter(|finding| matches!(finding.evidence, Evidence::Throttled(_))) {
        let lost: f64 = finding.gpus.iter().map(|gpu| job.gpus[*gpu].gpu_time[TimeClass::Throttled]).sum();
        finding.lost_gpu_seconds = (lost > 0.0).then_some(lost);
    }
}

/// The peers of a straggler wait in spells too short to show in their power. What they did not spend
/// between kernels, they spent spinning.
fn rebook_straggler(job: &mut Job, finding: &Finding, straggler: &model::evidence::Straggler) {
    let (Some(lost), slow) = (straggler.lost_seconds, finding.gpus[0]) else { return };
    let size = straggler.group.len() as f64;
    // A slow clock costs every GPU alike. Uneven work costs only the peers.
    let each = if finding.owner == Owner::Node {
        job.gpus[slow].gpu_time.raise(TimeClass::Throttled, lost);
        lost
    } else {
        lost * size / (size - 1.0)
    };
    let busy = job.gpus[slow].gpu_time.busy();
    for peer in straggler.group.iter().filter(|peer| **peer != slow) {
        let time = &mut job.gpus[*peer].gpu_time;
        time.raise(TimeClass::Waiting, each - (busy - time.busy()).max(0.0));
    }
}
