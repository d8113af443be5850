/// glibc's keeps what large messages have freed, which no limit of ours could bound. SQLite uses this one too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    chio_reference::run()
}
