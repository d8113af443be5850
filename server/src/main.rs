fn main() -> std::process::ExitCode {
    chio_reference::run()
}
