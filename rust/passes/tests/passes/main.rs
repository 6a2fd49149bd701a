mod generate;
mod soundness;
