fn main() -> std::process::ExitCode {
    chio_conformance::main()
}
