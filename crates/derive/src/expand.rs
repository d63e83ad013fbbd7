//! Writes the implementation.
//!
//! It is sound because `FINGERPRINT` evaluates only if every field is plain and the fields fill the
//! struct, and nothing views a type's bytes without evaluating it.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Field, Fields, Generics, Ident, Member, Type, parse_quote};

use crate::shape::Shape;

pub(crate) fn plain(shape: &Shape) -> TokenStream {
    let name = shape.name;
    let generics = bounded(shape);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let fields = shape.fields.iter().zip(shape.fields.members());
    let fields = fields.map(|(field, member)| add_field(shape, field, &member));
    let types = shape.fields.iter().map(|field| &field.ty);
    let (layout, start) = (layout(), start(shape));
    let is_full = quote!(#layout.size() == ::core::mem::size_of::<Self>());
    let is_full = require(shape, name.span(), &is_full, &padding("after its last field"));
    let has_size = require(shape, name.span(), &quote!(#layout.size() > 0), "its size is zero");
    // A generic struct has no layout until it is used.
    let check_now = generics.params.is_empty().then(|| {
        quote!(const _: ::pinwire::__private::Fingerprint =
            <#name as ::pinwire::__private::Plain>::FINGERPRINT;)
    });
    quote! {
        #[automatically_derived]
        unsafe impl #parameters ::pinwire::__private::Plain for #name #arguments #bounds {
            const FINGERPRINT: ::pinwire::__private::Fingerprint = {
                use ::pinwire::__private::OrPod as _;
                let #layout = #start;
                #(#fields)*
                #is_full
                #has_size
                #layout.fingerprint()
            };
            const OPAQUE: ::pinwire::__private::Opaque = {
                use ::pinwire::__private::OrPod as _;
                ::pinwire::__private::Opaque::Fields(&const { [#(
                    ::pinwire::__private::opaque::<#types, _>(
                        ::pinwire::__private::Field::<#types>::PROOF,
                    )
                ),*] })
            };
        }
        #check_now
    }
}

fn start(shape: &Shape) -> TokenStream {
    if let Fields::Named(_) = shape.fields {
        return quote!(::pinwire::__private::Layout::EMPTY);
    }
    let name = shape.name.unraw().to_string();
    let constants = shape.generics.const_params().map(|parameter| &parameter.ident);
    quote!(::pinwire::__private::Layout::named(#name) #(.argument(#constants as u128))*)
}

fn add_field(shape: &Shape, field: &Field, member: &Member) -> TokenStream {
    let (ty, layout) = (&field.ty, layout());
    let name = match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    };
    // A transparent struct has no gaps, and its empty fields may lie anywhere.
    let follows_on = (!shape.is_transparent).then(|| {
        let follows_on = quote!(#layout.size() == ::core::mem::offset_of!(Self, #member));
        let place = field.ident.as_ref().map_or_else(|| ty.span(), Ident::span);
        require(shape, place, &follows_on, &padding(&format!("before field `{name}`")))
    });
    quote! {
        #follows_on
        let #layout = #layout.field::<#ty, _>(#name, ::pinwire::__private::Field::<#ty>::PROOF);
    }
}

fn layout() -> Ident {
    Ident::new("layout", Span::mixed_site())
}

fn padding(place: &str) -> String {
    format!("it has padding {place}; reorder the fields, or fill the gap with one")
}

fn require(shape: &Shape, place: Span, condition: &TokenStream, reason: &str) -> TokenStream {
    let message = format!("`{}` cannot be Plain: {reason}", shape.name.unraw());
    quote_spanned!(place=> ::core::assert!(#condition, #message);)
}

fn bounded(shape: &Shape) -> Generics {
    let mut generics = shape.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    for parameter in shape.generics.type_params().map(|parameter| &parameter.ident) {
        let mut stored = shape.fields.iter().map(|field| &field.ty).filter(|ty| !is_phantom(ty));
        if stored.any(|ty| mentions(ty.to_token_stream(), parameter)) {
            bounds.push(parse_quote!(#parameter: ::pinwire::__private::Plain));
        } else {
            bounds.push(parse_quote!(#parameter: 'static));
            bounds.push(parse_quote! {
                Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync
            });
        }
    }
    generics
}

fn is_phantom(ty: &Type) -> bool {
    let Type::Path(ty) = ty else { return false };
    ty.path.segments.last().is_some_and(|last| last.ident == "PhantomData")
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}
