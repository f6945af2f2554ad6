fn main() -> std::process::ExitCode {
    rdmabench::main()
}
