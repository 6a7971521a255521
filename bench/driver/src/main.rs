//! `DRIVER URL NAME CALLERS`: for each number of seconds read, prints the tasks' cycles a second.

mod bare;
mod bare_swapping;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Gives each of `callers` a task, which calls `cycle` on it again and again.
async fn measure<C>(mut callers: Vec<C>, cycle: impl AsyncFn(&mut C) -> Result) -> Result {
    // Waiting for input must not stop the tasks that keep the drivers' connections alive.
    while let Some(seconds) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let start = Instant::now();
        let end = start + Duration::from_secs_f64(seconds?.parse()?);
        let tasks = callers.iter_mut().map(async |caller| -> Result<u32> {
            let mut cycles = 0;
            while cycles == 0 || Instant::now() < end {
                cycle(caller).await?;
                cycles += 1;
            }
            Ok(cycles)
        });
        let cycles: u32 = try_join_all(tasks).await?.iter().sum();
        println!("{}", f64::from(cycles) / start.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn crosslock(url: &str, names: Vec<String>) -> Result {
    let client = crosslock::connect(url)?;
    let locks = names.into_iter().map(|name| client.lock(name)).collect();
    measure(locks, async |lock| Ok(lock.acquire().await?.release().await?)).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let [_, driver, url, name, callers] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: crosslock-bench DRIVER URL NAME CALLERS".into());
    };
    let names = (0..callers.parse::<u32>()?).map(|caller| format!("{name}-{caller}")).collect();
    match driver.as_str() {
        "crosslock" => crosslock(url, names).await,
        "file" => bare::file(url, names).await,
        "postgres" => bare::postgres(url, names).await,
        "mysql" | "mariadb" => bare::mysql(url, names).await,
        "redis" => bare::redis(url, names).await,
        "zookeeper" => bare::zookeeper(url, names).await,
        "cassandra" => bare::cassandra(url, names).await,
        "azure" => bare::azure(url, names).await,
        "kubernetes" => bare_swapping::kubernetes(url, names).await,
        "s3" => bare_swapping::s3(url, names).await,
        "etcd" => bare_swapping::etcd(url, names).await,
        "mongodb" => bare_swapping::mongodb(url, names).await,
        other => Err(format!("there is no driver {other:?}").into()),
    }
}
