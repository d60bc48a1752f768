//! What kube's request builder needs from us: the URLs of collections, and two things that it lacks.

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Resource,
    core::{
        ApiResource, DynamicObject, GroupVersionKind,
        params::{Patch, PatchParams},
        request::Error,
    },
};
use serde::Serialize;
use tapp_api::names::{GROUP, KIND};

/// Builds the requests for the objects of one kind in one namespace.
pub type Collection = kube::core::Request;

/// A request to the API server. The error is for a name that cannot be part of a URL.
pub type Request = Result<http::Request<Vec<u8>>, Error>;

/// The collection of a built-in kind. With no `namespace`, that of all namespaces.
pub fn get_collection<K>(namespace: Option<&str>) -> Collection
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    Collection::new(K::url_path(&(), namespace))
}

/// Like `get_collection`, for TApps.
pub fn get_tapp_collection(namespace: Option<&str>) -> Collection {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", KIND));
    Collection::new(DynamicObject::url_path(&resource, namespace))
}

/// `object` as a request's body.
pub fn serialize_body(object: impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(&object).map_err(Error::SerializeBody)
}

/// Adds `fieldValidation=Strict` to a POST. kube has that parameter only for patches.
pub fn require_strict_validation(request: Request) -> Request {
    let mut request = request?;
    let uri = format!("{}&fieldValidation=Strict", request.uri());
    *request.uri_mut() = uri.parse().map_err(|error| Error::BuildRequest(http::Error::from(error)))?;
    Ok(request)
}

/// A JSON Patch of any list of `operations`. kube takes only JSON trees, which for a large status need ten times the
/// memory.
pub fn build_json_patch(
    collection: &Collection,
    name: &str,
    subresource: Option<&str>,
    params: &PatchParams,
    operations: impl Serialize,
) -> Request {
    let empty = Patch::<()>::Json(json_patch::Patch::default());
    let mut request = match subresource {
        Some(subresource) => collection.patch_subresource(subresource, name, params, &empty)?,
        None => collection.patch(name, params, &empty)?,
    };
    *request.body_mut() = serialize_body(operations)?;
    Ok(request)
}
