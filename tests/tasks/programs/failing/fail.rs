fn main() -> Result<(), String> {
    let args: Vec<String> = std::env::args().collect();
    let n: usize = args[2].parse().unwrap();
    match args[1].as_str() {
        "panic" => panic!("diverged at step {n}"),
        "index" => println!("{}", args[n + 3]),
        "unwrap" => println!("{}", args.get(n + 3).unwrap()),
        "other-unwrap" => println!("{}", args.get(n + 4).unwrap()),
        "assert" => assert_eq!(n, 0),
        other => return Err(other.to_string()),
    }
    Ok(())
}
