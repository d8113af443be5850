//! The binary embeds these folders, and cargo would not otherwise notice a new file in them.

fn main() {
    println!("cargo::rerun-if-changed=snapshots");
    println!("cargo::rerun-if-changed=fixtures");
}
