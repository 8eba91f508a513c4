//! A recursive-descent parser for modules.

use super::tokens::Tokens;
use super::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};
use crate::error::{Result, invalid};
use crate::numbers::{F32, F64};

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut tokens = Tokens::new(text);
    module(&mut tokens).map_err(|error| error.within(format!("line {}", tokens.line)))
}

fn module<'a>(tokens: &mut Tokens<'a>) -> Result<Module<'a>> {
    tokens.expect(".version")?;
    let version = tokens.take().replace('.', "").parse().or_else(|_| invalid("the version is not a number"))?;
    tokens.expect(".target")?;
    let sm = tokens.take().trim_start_matches("sm_").parse().or_else(|_| invalid("unknown target"))?;
    tokens.expect(".address_size")?;
    tokens.expect("64")?;
    let mut module = Module { version, sm, variables: Vec::new(), functions: Vec::new() };
    loop {
        match tokens.peek() {
            "" => return Ok(module),
            ".visible" | ".extern" | ".weak" => drop(tokens.take()),
            ".pragma" => skip_statement(tokens)?,
            ".entry" | ".func" => module.functions.extend(function(tokens)?),
            _ => module.variables.extend(declaration(tokens)?),
        }
    }
}

fn skip_statement(tokens: &mut Tokens) -> Result {
    while !matches!(tokens.peek(), ";" | "") {
        tokens.take();
    }
    tokens.expect(";")
}

/// `None` for a prototype.
fn function<'a>(tokens: &mut Tokens<'a>) -> Result<Option<Function<'a>>> {
    let signature = |tokens: &mut Tokens<'a>| match tokens.eat("(") {
        true => tokens.list(")", |tokens| attributes(tokens).and_then(|head| variable(tokens, head))),
        false => Ok(Vec::new()),
    };
    let mut function = Function { is_entry: tokens.take() == ".entry", ..Function::default() };
    function.results = signature(tokens)?;
    function.name = tokens.take();
    function.parameters = signature(tokens)?;
    loop {
        match tokens.take() {
            ";" => return Ok(None),
            "{" => return Ok(Some(Function { body: scope(tokens)?, ..function })),
            ".maxntid" => function.max_threads = Some(extents(tokens)?),
            ".reqntid" => function.required_threads = Some(extents(tokens)?),
            ".minnctapersm" | ".maxnreg" => drop(tokens.integer()?),
            ".noreturn" => {}
            other => return invalid(format!("unknown directive `{other}`")),
        }
    }
}

fn extents(tokens: &mut Tokens) -> Result<[u32; 3]> {
    let mut extents = [tokens.integer()? as u32, 1, 1];
    for extent in &mut extents[1..] {
        if tokens.eat(",") {
            *extent = tokens.integer()? as u32;
        }
    }
    Ok(extents)
}

/// The space, type and alignment that start a declaration.
fn attributes(tokens: &mut Tokens) -> Result<(Space, Type, u64)> {
    let space = match tokens.take() {
        ".reg" => Space::Register,
        ".param" => Space::Parameter,
        ".local" => Space::Local,
        ".shared" => Space::Shared,
        ".global" | ".const" => Space::Global,
        other => return invalid(format!("unknown directive `{other}`")),
    };
    let align = if tokens.eat(".align") { Some(tokens.integer()?) } else { None };
    let name = tokens.take();
    let Some(ty) = name.strip_prefix('.').and_then(Type::named) else {
        return invalid(format!("unknown type `{name}`"));
    };
    if tokens.eat(".ptr") {
        tokens.eat(".global");
        if tokens.eat(".align") {
            tokens.integer()?;
        }
    }
    Ok((space, ty, align.unwrap_or(ty.bits().div_ceil(8).into()).max(1)))
}

fn declaration<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Variable<'a>>> {
    let head = attributes(tokens)?;
    tokens.list(";", |tokens| variable(tokens, head))
}

fn variable<'a>(tokens: &mut Tokens<'a>, (space, ty, align): (Space, Type, u64)) -> Result<Variable<'a>> {
    let element = ty.bits().div_ceil(8) as usize;
    let (name, bytes) = (tokens.take(), element as u64);
    let mut variable = Variable { name, space, ty, align, bytes, numbered: None, initial: Vec::new() };
    if tokens.eat("<") {
        variable.numbered = Some(tokens.integer()?);
        tokens.expect(">")?;
    }
    while tokens.eat("[") {
        variable.bytes *= if tokens.peek() == "]" { 0 } else { tokens.integer()? };
        tokens.expect("]")?;
    }
    if tokens.eat("=") {
        let values = if tokens.eat("{") { tokens.list("}", operand)? } else { vec![operand(tokens)?] };
        for value in values {
            let (Operand::Integer(bits) | Operand::Float(_, bits)) = value else {
                return invalid("an initial value must be a number");
            };
            variable.initial.extend(&bits.to_le_bytes()[..element]);
        }
        variable.bytes = variable.bytes.max(variable.initial.len() as u64);
    }
    Ok(variable)
}

/// The statements after an opening brace.
fn scope<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Statement<'a>>> {
    let mut statements = Vec::new();
    while !tokens.eat("}") {
        match tokens.peek() {
            "" => return invalid("a brace is not closed"),
            "{" => {
                tokens.take();
                statements.push(Statement::Scope(scope(tokens)?));
            }
            ".pragma" => skip_statement(tokens)?,
            word if word.starts_with('.') => {
                statements.extend(declaration(tokens)?.into_iter().map(Statement::Variable));
            }
            _ => statements.push(label_or_instruction(tokens)?),
        }
    }
    Ok(statements)
}

fn label_or_instruction<'a>(tokens: &mut Tokens<'a>) -> Result<Statement<'a>> {
    let (line, start) = (tokens.line, tokens.position());
    let guard = if tokens.eat("@") { Some(operand(tokens)?) } else { None };
    let word = tokens.take();
    if guard.is_none() && tokens.eat(":") {
        return Ok(match tokens.eat(".branchtargets") {
            true => Statement::Targets(word, tokens.list(";", |tokens| Ok(tokens.take()))?),
            false => Statement::Label(word),
        });
    }
    let operands = tokens.list(";", operand)?;
    let text = tokens.since(start).split(';').next().unwrap_or_default();
    Ok(Statement::Instruction(Instruction { line, text, guard, opcode: word, operands }))
}

fn operand<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>> {
    let float = |word: &str, format| match u64::from_str_radix(&word[2..], 16) {
        Ok(bits) => Ok(Operand::Float(format, bits)),
        Err(_) => invalid(format!("`{word}` is not a number")),
    };
    match tokens.peek().as_bytes() {
        [b'0', b'f' | b'F', ..] => return float(tokens.take(), F32),
        [b'0', b'd' | b'D', ..] => return float(tokens.take(), F64),
        [b'-' | b'0'..=b'9', ..] => return tokens.integer().map(Operand::Integer),
        _ => {}
    }
    Ok(match tokens.take() {
        "{" => Operand::List(tokens.list("}", operand)?),
        "(" => Operand::List(tokens.list(")", operand)?),
        "!" => Operand::Negated(tokens.take()),
        "[" => {
            let base = operand(tokens)?;
            let offset = if tokens.eat("+") { tokens.integer()? } else { 0 };
            tokens.expect("]")?;
            Operand::Address(Box::new(base), offset as i64)
        }
        name if !name.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first)) => {
            return invalid(format!("expected an operand, found `{name}`"));
        }
        name if tokens.eat("|") => Operand::List(vec![Operand::Name(name), Operand::Name(tokens.take())]),
        name => Operand::Name(name),
    })
}
