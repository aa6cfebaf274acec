//! A link to the management API server.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::Result;

use super::Management;
use crate::Link;
use crate::address::port;

/// A [`Link`], to which it dereferences, and the kubeconfig files that lead over it.
pub struct ManagementLink {
    /// With the controller's credentials.
    pub kubeconfig: PathBuf,
    /// With the administrator's credentials, for the CLI.
    pub admin_kubeconfig: PathBuf,
    link: Link,
}

impl Management {
    pub fn link(&self) -> Result<ManagementLink> {
        let link = Link::to(self.address().socket(port::API_SERVER))?;
        let (name, route) = (link.source(), link.as_route());
        let controller = self.dir().join("controller.kubeconfig");
        Ok(ManagementLink {
            kubeconfig: self.reroute_file(&controller, &format!("{name}-controller.kubeconfig"), &route)?,
            admin_kubeconfig: self.reroute_file(self.kubeconfig(), &format!("{name}-admin.kubeconfig"), &route)?,
            link,
        })
    }
}

impl Deref for ManagementLink {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}
