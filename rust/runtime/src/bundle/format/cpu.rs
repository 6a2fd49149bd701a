//! Converts a CPU's code to and from its stored form.

use rustc_hash::FxHashMap;
use tilecall_codegen::{Check, CpuImage, CpuLevel, FaultSite, Import, Linked, Needs, Request};
use tilecall_formats::bundle::{
    StoredAccess, StoredCheck, StoredImage, StoredImport, StoredRequest, StoredSite,
};
use tilecall_formats::names::{Named, read_type, write_type};
use tilecall_interp::{Access, LibdeviceFunction};
use tilecall_ir::{DType, Kernel, Span};
use tilecall_passes::Origins;

use super::unknown;
use crate::Error;

/// A kernel's spans, by the positions of their locations.
type Spans = FxHashMap<usize, Span>;

pub fn write_image(CpuImage { code, needs }: CpuImage, level: CpuLevel) -> StoredImage {
    let Linked { bytes, entry, imports } = code;
    let Needs { scratch_bytes, stack_bytes, work, watches_foreign_memory, requests, sites } = needs;
    let import = |(offset, it): (usize, Import)| StoredImport { name: it.name.into(), offset };
    StoredImage {
        level: level.name().into(),
        entry,
        imports: imports.into_iter().map(import).collect(),
        scratch_bytes,
        stack_bytes,
        work,
        watches_foreign_memory,
        requests: requests.into_iter().map(write_request).collect(),
        sites: sites.into_iter().map(write_site).collect(),
        image: hex::encode(bytes),
    }
}

/// `kernel` must have been read from the bundle.
pub fn read_image(stored: StoredImage, kernel: &Kernel) -> Result<(CpuLevel, CpuImage), Error> {
    let StoredImage { entry, scratch_bytes, stack_bytes, work, watches_foreign_memory, .. } =
        stored;
    let level = CpuLevel::ALL.into_iter().find(|level| level.name() == stored.level);
    let level = level.ok_or_else(|| unknown(format!("unknown level `{}`", stored.level)))?;
    let damaged = |what| Error::DamagedBundle(format!("the code of `{}` {what}", kernel.name));
    let bytes = hex::decode(&stored.image).map_err(|_| damaged("is not hexadecimal"))?;
    let is_outside = |import: &StoredImport| import.offset.saturating_add(8) > bytes.len();
    if entry >= bytes.len() || stored.imports.iter().any(is_outside) {
        return Err(damaged("is too short"));
    }
    let imports = stored.imports.into_iter().map(|StoredImport { name, offset }| {
        let import = Import::named(&name);
        Ok((offset, import.ok_or_else(|| unknown(format!("unknown import `{name}`")))?))
    });
    let code = Linked { bytes, entry, imports: imports.collect::<Result<_, Error>>()? };

    let spans = kernel.walk(Kernel::BODY).into_iter().filter_map(|inst| kernel[inst].span);
    let spans = Spans::from_iter(spans.map(|span| (span.index(), span)));
    let requests = stored.requests.into_iter().map(|request| read_request(request, &spans));
    let sites = stored.sites.into_iter().map(|site| read_site(site, &spans));
    let needs = Needs {
        scratch_bytes,
        stack_bytes,
        work: work.max(1),
        watches_foreign_memory,
        requests: requests.collect::<Result<_, _>>().map_err(unknown)?,
        sites: sites.collect::<Result<_, _>>().map_err(unknown)?,
    };
    Ok((level, CpuImage { code, needs }))
}

fn write_request(request: Request) -> StoredRequest {
    match request {
        Request::Poll => StoredRequest::Poll,
        Request::Wait(span) => StoredRequest::Wait { location: span.map(Span::index) },
        Request::Clock => StoredRequest::Clock,
        Request::Vouch { access, bytes, lanes } => {
            StoredRequest::Vouch { access: write_access(access), bytes, lanes }
        }
        Request::Function { function: _, symbol, dtypes, lanes } => {
            let dtypes = dtypes.into_iter().map(|dtype| dtype.stored_name().into()).collect();
            StoredRequest::Function { symbol, dtypes, lanes }
        }
        Request::Sort(tile) => StoredRequest::Sort { tile: write_type(&tile) },
        Request::Print { text, operand, hex } => {
            StoredRequest::Print { text, tile: operand.as_ref().map(write_type), hex }
        }
    }
}

fn read_request(stored: StoredRequest, spans: &Spans) -> Result<Request, String> {
    Ok(match stored {
        StoredRequest::Poll => Request::Poll,
        StoredRequest::Wait { location } => Request::Wait(find(spans, location)),
        StoredRequest::Clock => Request::Clock,
        StoredRequest::Vouch { access, bytes, lanes } => {
            Request::Vouch { access: read_access(access), bytes, lanes }
        }
        StoredRequest::Function { symbol, dtypes, lanes } => {
            let refusal = || format!("unknown function `{symbol}` on {}", dtypes.join(", "));
            let read = dtypes.iter().map(|name| DType::from_stored_name(name));
            let read: Vec<DType> = read.collect::<Option<_>>().ok_or_else(refusal)?;
            let function = LibdeviceFunction::find(&symbol, &read).ok_or_else(refusal)?;
            Request::Function { function, symbol, dtypes: read, lanes }
        }
        StoredRequest::Sort { tile } => Request::Sort(read_type(&tile)?),
        StoredRequest::Print { text, tile, hex } => {
            Request::Print { text, operand: tile.as_deref().map(read_type).transpose()?, hex }
        }
    })
}

fn write_site(FaultSite { check, operand, span }: FaultSite) -> StoredSite {
    let check = match check {
        Check::Bounds(access, origins) => StoredCheck::Bounds {
            access: write_access(access),
            params: origins.params().into(),
            anywhere: origins.is_unknown(),
        },
        Check::Assertion(message) => StoredCheck::Assertion { message },
    };
    StoredSite { check, tile: write_type(&operand), location: span.map(Span::index) }
}

fn read_site(stored: StoredSite, spans: &Spans) -> Result<FaultSite, String> {
    let check = match stored.check {
        StoredCheck::Bounds { access, params, anywhere } => {
            Check::Bounds(read_access(access), Origins::new(params, anywhere))
        }
        StoredCheck::Assertion { message } => Check::Assertion(message),
    };
    Ok(FaultSite { check, operand: read_type(&stored.tile)?, span: find(spans, stored.location) })
}

fn write_access(access: Access) -> StoredAccess {
    match access {
        Access::Load => StoredAccess::Load,
        Access::Store => StoredAccess::Store,
        Access::Atomic => StoredAccess::Atomic,
    }
}

fn read_access(stored: StoredAccess) -> Access {
    match stored {
        StoredAccess::Load => Access::Load,
        StoredAccess::Store => Access::Store,
        StoredAccess::Atomic => Access::Atomic,
    }
}

fn find(spans: &Spans, location: Option<usize>) -> Option<Span> {
    spans.get(&location?).copied()
}
