//! This module prunes a file's schema to the columns that the caller wants, at any depth. The reader fetches and
//! decodes only the streams of the columns that remain.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::types::{Field, Type};

/// The columns of a file that are to be decoded.
#[derive(Clone, Debug)]
pub struct Projection {
    pub(super) root: Arc<Node>,
}

/// A projected column, with only the children that are wanted.
#[derive(Debug)]
pub(super) struct Node {
    /// The column's id in the file.
    pub id: u32,
    /// The column's type, without the struct members that are not wanted.
    pub ty: Type,
    pub children: Vec<Node>,
}

impl Projection {
    /// Selects the column at each of `paths`, with everything nested in it. A path lists child positions from the root,
    /// so the empty path selects all columns.
    ///
    /// Structs at any depth keep only their wanted members, in the file's order.
    pub fn new(schema: &Type, paths: &[&[usize]]) -> Result<Self> {
        let root = Node::select(schema, 0, paths).ok_or_else(|| {
            let path = paths.iter().copied().find(|path| schema.locate(path).is_none()).unwrap_or_default();
            Error::Invalid(format!("{schema} has no column at {path:?}"))
        })?;
        Ok(Self { root: Arc::new(root) })
    }

    /// Returns the type of the decoded rows.
    pub fn schema(&self) -> &Type {
        &self.root.ty
    }

    /// Returns all projected columns, breadth first from the root.
    pub(super) fn nodes(&self) -> Vec<&Node> {
        let mut nodes = vec![self.root.as_ref()];
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            nodes.extend(&node.children);
            next += 1;
        }
        nodes
    }
}

impl Node {
    /// Projects the column `id` of type `ty`. `paths` are relative to that column. Returns `None` if one of them leads
    /// to no column.
    fn select(ty: &Type, id: u32, paths: &[&[usize]]) -> Option<Self> {
        let wants_all = paths.iter().any(|path| path.is_empty());
        let child_types = ty.children();
        let mut paths_by_child: Vec<Vec<&[usize]>> = vec![Vec::new(); child_types.len()];
        for (&position, rest) in paths.iter().filter_map(|path| path.split_first()) {
            paths_by_child.get_mut(position)?.push(rest);
        }
        let mut children = Vec::new();
        let mut positions = Vec::new();
        let mut child_id = id + 1;
        for (position, (child, mut child_paths)) in child_types.into_iter().zip(paths_by_child).enumerate() {
            // Only a struct can omit a child. An array, a map or a union needs all of its children.
            if wants_all || child_paths.is_empty() && !matches!(ty, Type::Struct(_)) {
                child_paths.push(&[]);
            }
            if !child_paths.is_empty() {
                children.push(Self::select(child, child_id, &child_paths)?);
                positions.push(position);
            }
            child_id += child.column_count();
        }

        let types = children.iter().map(|child| child.ty.clone());
        let ty = match (ty, children.as_slice()) {
            (Type::Array(_), [element]) => Type::Array(Box::new(element.ty.clone())),
            (Type::Map(..), [key, value]) => Type::Map(Box::new(key.ty.clone()), Box::new(value.ty.clone())),
            (Type::Union(_), _) => Type::Union(types.collect()),
            (Type::Struct(fields), _) => Type::Struct(
                positions.iter().zip(types).map(|(&index, ty)| Field::new(&fields[index].name, ty)).collect(),
            ),
            _ => ty.clone(),
        };
        Some(Self { id, ty, children })
    }
}
