//! Gives each of the controller's writes a name that is the same in every run, and remembers which have been cut.

use std::collections::BTreeSet;

use quorate_lab::{Cut, Object, Passage, Request, Server};
use serde_json::Value;

#[derive(Default)]
pub struct CutPoints {
    pub stage: &'static str,
    /// The Machines of this run, in the order in which writes first named them.
    machines: Vec<String>,
    done: BTreeSet<(Point, Cut)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub write: String,
    /// What tells apart the writes of a kind whose number and content depend on timing.
    pub variant: String,
}

impl CutPoints {
    pub fn begin_run(&mut self) {
        self.machines.clear();
    }

    /// How to cut this write, if at all. Its request is lost the first time, and its reply the next time that it
    /// commits.
    pub fn choose(&mut self, request: &Request) -> Option<Cut> {
        let point = self.point(request);
        let mut ways = [Cut::RequestLost, Cut::ReplyDropped];
        // A cut at a step's last write already loses the step's Event, so for an Event the reply is dropped first.
        if request.path.ends_with("/events") {
            ways.reverse();
        }
        ways.into_iter().find(|cut| !self.done.contains(&(point.clone(), *cut)))
    }

    pub fn note(&mut self, passage: &Passage) -> Point {
        let point = self.point(&passage.request);
        self.done.extend(passage.cut.map(|cut| (point.clone(), cut)));
        point
    }

    fn point(&mut self, request: &Request) -> Point {
        let (body, method) = (&request.body, &request.method);
        let (resource, name) = target(request);
        let belongs_to_machine = matches!(resource, "machines" | "kubeadmconfigs" | "labmachines");
        if belongs_to_machine && self.machines.iter().all(|it| it != name) {
            self.machines.push(name.into());
        }
        let number = self.machines.iter().position(|it| it == name);
        let name = number.map_or_else(|| name.to_owned(), |it| format!("#{}", it + 1));
        let when = format!("after #{}", self.machines.len());
        let (write, variant) = match resource {
            "MemberRemove" => (format!("etcd {resource} {when}"), String::new()),
            _ if request.server == Server::Etcd => (format!("etcd {resource}"), when),
            "events" if body["type"] == "Normal" => (format!("Event {}", body["reason"].text()), String::new()),
            "events" => (WARNING.into(), format!("{} {when}", body["reason"].text())),
            _ if body["status"]["conditions"].is_array() => {
                let conditions = body["status"]["conditions"].items().iter();
                let reasons: Vec<_> = conditions.map(|it| it["reason"].text()).collect();
                (format!("status of {resource}"), format!("{name} {when}: {}", reasons.join(" ")))
            }
            _ if request.server == Server::Workload => (format!("{method} workload {resource} {name}"), when),
            _ if method == "PATCH" => (format!("{method} {resource} {name} {}", fields(body)), String::new()),
            _ => (format!("{method} {resource} {name}"), String::new()),
        };
        Point { write: format!("{}: {write}", self.stage), variant }
    }
}

/// The name of any Warning Event's write. Timing decides whether a run has one, so the verdict on coverage exempts it.
pub const WARNING: &str = "warning Event";

/// The resource and the object's name; for etcd, the call.
fn target(request: &Request) -> (&str, &str) {
    let path = request.path.strip_suffix("/status").unwrap_or(&request.path);
    let mut segments = path.rsplit('/');
    let last = segments.next().unwrap_or_default();
    if request.method == "POST" { (last, request.body.name()) } else { (segments.next().unwrap_or_default(), last) }
}

/// What a merge patch changes, two levels deep.
fn fields(patch: &Value) -> String {
    let sections = patch.as_object().into_iter().flatten().filter_map(|(_, section)| section.as_object());
    let names =
        sections.flat_map(|section| section.keys()).filter(|it| !matches!(it.as_str(), "uid" | "resourceVersion"));
    names.cloned().collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create(name: &str) -> Request {
        let (method, path) = ("POST".into(), "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines".into());
        Request {
            server: Server::Management,
            method,
            path,
            query: String::new(),
            body: json!({"metadata": {"name": name}}),
        }
    }

    #[test]
    fn each_write_is_cut_once_in_each_way_whatever_its_machine_is_called() {
        let mut points = CutPoints::default();
        for cut in [Some(Cut::RequestLost), Some(Cut::ReplyDropped), None] {
            assert_eq!(points.choose(&create("a")), cut);
            points.note(&Passage { request: create("a"), is_committed: cut != Some(Cut::RequestLost), cut });
        }
        points.begin_run();
        assert_eq!([points.choose(&create("b")), points.choose(&create("a"))], [None, Some(Cut::RequestLost)]);
    }
}
