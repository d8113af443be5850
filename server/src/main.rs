/// glibc's keeps what large messages have freed, which no limit of ours could bound.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    chio_reference::run()
}
