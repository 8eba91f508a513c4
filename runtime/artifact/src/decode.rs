//! Reads the MessagePack that `rmp_serde::to_vec_named` writes.
//!
//! That crate's own reader lets every type meet every kind of value, which for the manifest's hundred types is half a
//! megabyte of code: a quarter of what `onrush-run` may have. This one reads only the kind that a type asks for, and
//! leaves the rest, such as skipping a field that is not known, to the general one.

use std::fmt::Display;

use rmp::{Marker, decode};
use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

pub(crate) struct Decoder<'de> {
    rest: &'de [u8],
    /// How many more levels may nest.
    depth: usize,
}

impl<'de> Decoder<'de> {
    pub fn new(bytes: &'de [u8], depth: usize) -> Self {
        Self { rest: bytes, depth }
    }

    fn peek(&self) -> Option<Marker> {
        self.rest.first().map(|&byte| Marker::from_u8(byte))
    }

    #[inline(never)]
    fn unsigned(&mut self) -> Result<u64, Error> {
        decode::read_int(&mut self.rest).map_err(|_| expected("a natural number"))
    }

    #[inline(never)]
    fn signed(&mut self) -> Result<i64, Error> {
        decode::read_int(&mut self.rest).map_err(|_| expected("an integer"))
    }

    #[inline(never)]
    fn text(&mut self) -> Result<&'de str, Error> {
        let len = decode::read_str_len(&mut self.rest).ok();
        let bytes = len.and_then(|len| self.rest.split_off(..len as usize));
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).ok_or_else(|| expected("text"))
    }

    /// Enters a map or an array.
    #[inline(never)]
    fn open(&mut self, is_map: bool) -> Result<Items<'_, 'de>, Error> {
        self.depth = self.depth.checked_sub(1).ok_or_else(|| expected("less nesting"))?;
        let left = if is_map { decode::read_map_len(&mut self.rest) } else { decode::read_array_len(&mut self.rest) };
        Ok(Items { left: left.map_err(|_| expected(if is_map { "a map" } else { "an array" }))?, decoder: self })
    }
}

#[cold]
fn expected(what: impl Display) -> Error {
    Error::custom(format_args!("expected {what}"))
}

/// Defines methods that read a scalar and give it to the visitor.
macro_rules! scalars {
    ($($read:ident $visit:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.$read()?)
        }
    )*)*};
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut general = rmp_serde::Deserializer::new(&mut self.rest);
        general.set_max_depth(self.depth.max(1));
        general.deserialize_any(visitor).map_err(Error::custom)
    }

    serde::forward_to_deserialize_any! { bool f32 f64 i128 u128 char bytes byte_buf unit unit_struct ignored_any }

    scalars! {
        unsigned visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        signed visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        text visit_borrowed_str: deserialize_str deserialize_string deserialize_identifier;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.peek() != Some(Marker::Null) {
            return visitor.visit_some(self);
        }
        self.rest = &self.rest[1..];
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.open(false)?.read(|items| visitor.visit_seq(items))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.open(true)?.read(|items| visitor.visit_map(items))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    /// A variant is its name, or if it has contents, a map from its name to those.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        if matches!(self.peek(), Some(Marker::FixMap(1))) {
            self.open(true)?.read(|items| visitor.visit_enum(de::value::MapAccessDeserializer::new(items)))
        } else {
            visitor.visit_enum(BorrowedStrDeserializer::new(self.text()?))
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The rest of a map or an array.
struct Items<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    left: u32,
}

impl Items<'_, '_> {
    fn read<T>(mut self, all: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = all(&mut self)?;
        self.decoder.depth += 1;
        if self.left == 0 { Ok(value) } else { Err(expected("fewer items")) }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.decoder.rest.len().min(self.left as usize))
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.decoder)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Tree {
        Leaf,
        Numbers(i64, u64, u8, f32, f64, bool),
        Named { texts: BTreeMap<String, Option<String>> },
        Forest(Vec<Tree>),
    }

    fn read<T: for<'de> Deserialize<'de>>(bytes: &[u8], depth: usize) -> Result<T, String> {
        T::deserialize(&mut Decoder::new(bytes, depth)).map_err(|error| error.to_string())
    }

    #[test]
    fn every_kind_of_value_comes_back_unless_it_is_cut_short_or_too_deep() {
        let texts = [("é".repeat(200), None), (String::new(), Some("text".into()))].into();
        let numbers = (0..64).map(|bit| Tree::Numbers(i64::MIN >> bit, 1 << bit, 255, 0.5, -0.1, bit % 2 == 0));
        let tree = Tree::Forest([Tree::Leaf, Tree::Named { texts }].into_iter().chain(numbers).collect());
        let bytes = rmp_serde::to_vec_named(&tree).unwrap();
        assert_eq!(read(&bytes, 6), Ok(tree));
        assert_eq!(read::<Tree>(&bytes, 4), Err("expected less nesting".into()));
        assert!((0..bytes.len()).all(|len| read::<Tree>(&bytes[..len], 6).is_err()));
    }

    #[test]
    fn an_unknown_field_is_skipped_and_a_surplus_item_is_not() {
        #[derive(Debug, PartialEq, Deserialize)]
        struct Older {
            known: (u8,),
        }
        let newer = |known| BTreeMap::from([("added", vec![300, 2]), ("known", known)]);
        let older = |known: Vec<u16>| read::<Older>(&rmp_serde::to_vec_named(&newer(known)).unwrap(), 6);
        assert_eq!(older(vec![7]), Ok(Older { known: (7,) }));
        assert_eq!(older(vec![7, 8]), Err("expected fewer items".into()));
        assert!(older(vec![256]).is_err());
    }
}
