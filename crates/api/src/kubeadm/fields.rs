//! Every field of a kubeadm config in Cluster API v1.14, with its type and its text for `kubectl explain`.
//!
//! Limits such as lengths are left to the controller's dry run on the bootstrap provider, which is their authority.

/// A name, a type and a description.
pub(super) struct Field(pub &'static str, pub Type, pub &'static str);

#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    /// Text that is short enough for the API server to accept a CEL rule that compares it.
    ShortText,
    /// One of these words. The admission policy checks that, and not the schema, so that a newer word can be allowed.
    Choice(&'static [&'static str]),
    Bool,
    Integer,
    /// A number of days, from 1 to this.
    Days(u32),
    /// A number or a string, such as `1Mi`.
    Quantity,
    List(&'static Type),
    /// An object whose keys are the user's own.
    Map(&'static Type),
    Object(&'static [Field]),
}

use Type::{Bool, Choice, Days, Integer, List, Map, Object, Quantity, ShortText, Text};

const TEXTS: Type = List(&Text);

#[rustfmt::skip]
pub(super) const KUBEADM_CONFIG_SPEC: Type = Object(&[
    Field("clusterConfiguration", CLUSTER, "kubeadm's ClusterConfiguration: the settings of the control plane's components."),
    Field("initConfiguration", INIT, "kubeadm's InitConfiguration, for the first Machine alone."),
    Field("joinConfiguration", JOIN, "kubeadm's JoinConfiguration, for every Machine after the first."),
    Field("files", List(&FILE), "Files to write on each host before kubeadm runs."),
    Field("diskSetup", DISKS, "Partitions and file systems to create."),
    Field("mounts", List(&TEXTS), "File systems to mount, each written as the words of an fstab line."),
    Field("bootCommands", TEXTS, "Commands to run early in every boot. Ignition has no such stage."),
    Field("preKubeadmCommands", TEXTS, "Commands to run before kubeadm."),
    Field("postKubeadmCommands", TEXTS, "Commands to run after kubeadm."),
    Field("users", List(&USER), "Accounts to create on each host."),
    Field("ntp", NTP, "How each host keeps its clock right."),
    Field("format", Choice(&["cloud-config", "ignition"]), "The format of the bootstrap data. The default is cloud-config."),
    Field("verbosity", Integer, "kubeadm's log level."),
    Field("ignition", IGNITION, "Settings that apply when the format is ignition."),
]);

#[rustfmt::skip]
const CLUSTER: Type = Object(&[
    Field("etcd", ETCD, "Where etcd runs. The choice between local and external cannot be changed."),
    Field("controlPlaneEndpoint", ShortText, "The address of the API servers, if not the Cluster's. Immutable."),
    Field("apiServer", API_SERVER, "Settings for kube-apiserver."),
    Field("controllerManager", COMPONENT, "Settings for kube-controller-manager."),
    Field("scheduler", COMPONENT, "Settings for kube-scheduler."),
    Field("dns", Object(&[IMAGE_REPOSITORY, IMAGE_TAG]), "CoreDNS's image. A change replaces no Machine."),
    Field("certificatesDir", ShortText, "Where a Machine keeps its certificates. Immutable."),
    Field("imageRepository", Text, "The registry that all of the control plane's images are pulled from."),
    Field("featureGates", Map(&Bool), "kubeadm's own feature gates, by name."),
    Field("certificateValidityPeriodDays", Days(1095), "How long the certificates that kubeadm issues last: 365 days unless set."),
    Field("caCertificateValidityPeriodDays", Days(36500), "How long generated certificate authorities last: 3650 days unless set. Immutable."),
    Field("encryptionAlgorithm", Choice(&["ECDSA-P256", "ECDSA-P384", "RSA-2048", "RSA-3072", "RSA-4096"]), "The type of new keys. The default is RSA-2048."),
]);

#[rustfmt::skip]
const ETCD: Type = Object(&[
    Field("local", Object(&[
        IMAGE_REPOSITORY,
        IMAGE_TAG,
        Field("dataDir", Text, "The host's directory for etcd's data. The default is /var/lib/etcd."),
        EXTRA_ARGS,
        EXTRA_ENVS,
        Field("serverCertSANs", TEXTS, "Further names and addresses for the certificate that etcd shows its clients."),
        Field("peerCertSANs", TEXTS, "Further names and addresses for the certificate that etcd shows its peers."),
    ]), "Settings for etcd stacked on the control-plane Machines, which is the default."),
    Field("external", Object(&[
        Field("endpoints", TEXTS, "The client URLs of its members."),
        Field("caFile", Text, "The host's path of the CA certificate that verifies the members."),
        Field("certFile", Text, "The host's path of the API server's client certificate."),
        Field("keyFile", Text, "The host's path of that certificate's key."),
    ]), "An etcd cluster that someone else runs. Quorate then leaves etcd alone."),
]);

const IMAGE_REPOSITORY: Field = Field("imageRepository", Text, "The registry of this image, if not the general one.");
const IMAGE_TAG: Field = Field("imageTag", Text, "The tag of this image. Unless it is set, kubeadm chooses one.");

const COMPONENT: Type = Object(&[EXTRA_ARGS, EXTRA_VOLUMES, EXTRA_ENVS]);
const API_SERVER: Type = Object(&[
    EXTRA_ARGS,
    EXTRA_VOLUMES,
    EXTRA_ENVS,
    Field("certSANs", TEXTS, "Further names and addresses for the API server's certificate."),
]);

const FLAG: Type =
    Object(&[Field("name", Text, "The flag, without its dashes."), Field("value", Text, "Its value, as a string.")]);
const EXTRA_ARGS: Field = Field("extraArgs", List(&FLAG), "Flags to add, or to use in place of kubeadm's.");

#[rustfmt::skip]
const EXTRA_VOLUMES: Field = Field("extraVolumes", List(&Object(&[
    Field("name", Text, "The volume's name in the pod."),
    Field("hostPath", Text, "The path on the host."),
    Field("mountPath", Text, "The path in the container."),
    Field("readOnly", Bool, "Whether the container is kept from writing to it."),
    Field("pathType", Text, "The type of the hostPath volume, such as File or DirectoryOrCreate."),
])), "Paths of the host to mount in the static pod.");

const VARIABLE_NAME: Field = Field("name", Text, "The variable's name.");
const VARIABLE_VALUE: Field = Field("value", Text, "Its value.");
const OPTIONAL: Field = Field("optional", Bool, "Whether the source may be missing.");
const KEY: Field = Field("key", Text, "The key that holds the value.");
const OBJECT_NAME: Field = Field("name", Text, "The object's name.");

#[rustfmt::skip]
const EXTRA_ENVS: Field = Field("extraEnvs", List(&Object(&[
    VARIABLE_NAME,
    VARIABLE_VALUE,
    Field("valueFrom", Object(&[
        Field("configMapKeyRef", Object(&[OBJECT_NAME, KEY, OPTIONAL]), "A key of a ConfigMap."),
        Field("secretKeyRef", Object(&[OBJECT_NAME, KEY, OPTIONAL]), "A key of a Secret."),
        Field("fieldRef", Object(&[
            Field("apiVersion", Text, "The API version that the path is written for."),
            Field("fieldPath", Text, "The field, such as status.podIP."),
        ]), "A field of the pod."),
        Field("resourceFieldRef", Object(&[
            Field("containerName", Text, "The container."),
            Field("resource", Text, "The request or limit, such as limits.memory."),
            Field("divisor", Quantity, "The unit of the result."),
        ]), "A request or a limit of a container."),
        Field("fileKeyRef", Object(&[
            Field("volumeName", Text, "The volume that has the file."),
            Field("path", Text, "The file's path in that volume."),
            KEY,
            OPTIONAL,
        ]), "A key in a file of variables."),
    ]), "Where the value comes from, if it is not given."),
])), "Environment variables for the static pod.");

#[rustfmt::skip]
const INIT: Type = Object(&[
    Field("bootstrapTokens", List(&Object(&[
        Field("token", Text, "The token, as ID.SECRET."),
        Field("description", Text, "What the token is for."),
        Field("ttlSeconds", Integer, "How long it lasts."),
        Field("expires", Text, "When it expires, in RFC 3339. Set this or ttlSeconds."),
        Field("usages", TEXTS, "What it may be used for: signing, authentication or both."),
        Field("groups", TEXTS, "The groups of whoever authenticates with it."),
    ])), "Bootstrap tokens for kubeadm init to create."),
    NODE_REGISTRATION,
    LOCAL_API_ENDPOINT,
    SKIP_PHASES,
    PATCHES,
    TIMEOUTS,
]);

#[rustfmt::skip]
const JOIN: Type = Object(&[
    NODE_REGISTRATION,
    Field("caCertPath", Text, "The host's path of the cluster's CA certificate."),
    Field("discovery", DISCOVERY, "How the host finds and trusts the cluster. The bootstrap provider fills in a token unless it is set."),
    Field("controlPlane", Object(&[LOCAL_API_ENDPOINT]), "Settings for the control plane on the joining host."),
    SKIP_PHASES,
    PATCHES,
    TIMEOUTS,
]);

#[rustfmt::skip]
const NODE_REGISTRATION: Field = Field("nodeRegistration", Object(&[
    Field("name", Text, "The name of the Node, and of its etcd member. The default is the host's name."),
    Field("criSocket", Text, "The container runtime's socket."),
    Field("taints", List(&Object(&[
        Field("key", Text, "The taint's key."),
        Field("value", Text, "The taint's value."),
        Field("effect", Text, "NoSchedule, PreferNoSchedule or NoExecute."),
        Field("timeAdded", Text, "When the taint was added, in RFC 3339."),
    ])), "The Node's taints. Unset means the control-plane taint, and an empty list means none."),
    Field("kubeletExtraArgs", List(&FLAG), "Flags for the kubelet."),
    Field("ignorePreflightErrors", TEXTS, "The preflight checks of kubeadm that may fail."),
    Field("imagePullPolicy", Choice(&["Always", "IfNotPresent", "Never"]), "When kubeadm pulls images. The default is IfNotPresent."),
    Field("imagePullSerial", Bool, "Whether kubeadm pulls one image at a time."),
]), "How the host registers as a Node.");

#[rustfmt::skip]
const LOCAL_API_ENDPOINT: Field = Field("localAPIEndpoint", Object(&[
    Field("advertiseAddress", Text, "The address that it advertises."),
    Field("bindPort", Integer, "Its port. The default is 6443."),
]), "Where this host's own API server listens.");

const SKIP_PHASES: Field = Field("skipPhases", TEXTS, "The phases of kubeadm to leave out, such as addon/kube-proxy.");

#[rustfmt::skip]
const PATCHES: Field = Field("patches", Object(&[
    Field("directory", Text, "The host's directory that holds the patch files."),
]), "Patches that kubeadm applies to the static pods and to the kubelet's configuration.");

#[rustfmt::skip]
const TIMEOUTS: Field = Field("timeouts", Object(&[
    Field("controlPlaneComponentHealthCheckSeconds", Integer, "For a component to turn healthy. It must be the same for init and join."),
    Field("kubeletHealthCheckSeconds", Integer, "For the kubelet to turn healthy."),
    Field("kubernetesAPICallSeconds", Integer, "For one request to the API server."),
    Field("etcdAPICallSeconds", Integer, "For one request to etcd."),
    Field("tlsBootstrapSeconds", Integer, "For the kubelet to get its client certificate."),
    Field("discoverySeconds", Integer, "For the cluster to be found and verified."),
]), "How long kubeadm waits.");

#[rustfmt::skip]
const DISCOVERY: Type = Object(&[
    Field("bootstrapToken", Object(&[
        Field("token", Text, "The token, as ID.SECRET."),
        Field("apiServerEndpoint", Text, "The API server to ask."),
        Field("caCertHashes", TEXTS, "The hashes of the CA public keys to accept, each as sha256:HEX."),
        Field("unsafeSkipCAVerification", Bool, "Accepts any CA, which lets another host pose as the cluster."),
    ]), "Discovery with a bootstrap token."),
    Field("file", Object(&[
        Field("kubeConfigPath", Text, "The kubeconfig's path on the host, or its URL."),
        Field("kubeConfig", KUBECONFIG, "If set, the bootstrap provider writes a kubeconfig with this content to that path."),
    ]), "Discovery with a kubeconfig file."),
    Field("tlsBootstrapToken", Text, "The token with which the kubelet asks for its client certificate."),
]);

#[rustfmt::skip]
const KUBECONFIG: Type = Object(&[
    Field("cluster", Object(&[
        Field("server", Text, "The API server's URL. The default is the Cluster's endpoint."),
        Field("tlsServerName", Text, "The name to expect in the server's certificate."),
        Field("insecureSkipTLSVerify", Bool, "Accepts any certificate from the server."),
        Field("certificateAuthorityData", Text, "The CA certificates in PEM, as base64. The default is the cluster's CA."),
        Field("proxyURL", Text, "The proxy through which to reach the server."),
    ]), "The kubeconfig's cluster."),
    Field("user", Object(&[
        Field("authProvider", Object(&[
            Field("name", Text, "The plugin's name."),
            Field("config", Map(&Text), "The plugin's settings."),
        ]), "An authentication plugin."),
        Field("exec", Object(&[
            Field("command", Text, "The program."),
            Field("args", TEXTS, "Its arguments."),
            Field("env", List(&Object(&[VARIABLE_NAME, VARIABLE_VALUE])), "Its environment variables."),
            Field("apiVersion", Text, "The version of ExecCredential that it speaks."),
            Field("provideClusterInfo", Bool, "Whether it is told about the cluster."),
        ]), "A program that prints credentials."),
    ]), "The kubeconfig's user."),
]);

const FROM_SECRET: Type =
    Object(&[Field("secret", Object(&[OBJECT_NAME, KEY]), "A Secret in the control plane's namespace.")]);

#[rustfmt::skip]
const FILE: Type = Object(&[
    Field("path", Text, "Where to write it."),
    Field("owner", Text, "Its owner, such as root:root."),
    Field("permissions", Text, "Its mode, as a quoted string such as \"0640\"."),
    Field("encoding", Choice(&["base64", "gzip", "gzip+base64"]), "How the content is encoded, if it is."),
    Field("append", Bool, "Adds to the file instead of replacing it."),
    Field("content", Text, "What to write."),
    Field("contentFrom", FROM_SECRET, "Where the content comes from, if it is not given."),
    Field("contentFormat", Choice(&["Raw", "Template"]), "Whether the bootstrap provider renders the content as a Go template. The default is Raw."),
]);

#[rustfmt::skip]
const DISKS: Type = Object(&[
    Field("partitions", List(&Object(&[
        Field("device", Text, "The disk."),
        Field("layout", Bool, "Whether to give the whole disk one partition."),
        Field("diskLayout", List(&Object(&[
            Field("percentage", Integer, "Its share of the disk."),
            Field("partitionType", Text, "Its type."),
        ])), "The partitions, if there are to be several."),
        Field("overwrite", Bool, "Whether to replace an existing partition table, and lose its data."),
        Field("tableType", Choice(&["mbr", "gpt"]), "The type of the partition table."),
    ])), "Disks to partition."),
    Field("filesystems", List(&Object(&[
        Field("device", Text, "The disk."),
        Field("filesystem", Text, "The type, such as ext4."),
        Field("label", Text, "The file system's label."),
        Field("partition", Text, "The partition: a number, auto, any or none."),
        Field("overwrite", Bool, "Whether to replace an existing file system, and lose its data."),
        Field("replaceFS", Text, "A type of existing file system that may be replaced."),
        Field("extraOpts", TEXTS, "Further arguments for mkfs."),
    ])), "File systems to create."),
]);

#[rustfmt::skip]
const USER: Type = Object(&[
    Field("name", Text, "The login name."),
    Field("gecos", Text, "The comment in /etc/passwd."),
    Field("groups", Text, "Further groups, separated by commas."),
    Field("homeDir", Text, "The home directory."),
    Field("inactive", Bool, "Whether the account is disabled."),
    Field("shell", Text, "The login shell."),
    Field("passwd", Text, "The password's hash."),
    Field("passwdFrom", FROM_SECRET, "Where the password's hash comes from, if it is not given."),
    Field("primaryGroup", Text, "The primary group."),
    Field("lockPassword", Bool, "Whether logging in with a password is forbidden."),
    Field("sudo", Text, "The account's sudo rule."),
    Field("sshAuthorizedKeys", TEXTS, "The public keys that may log in."),
]);

const NTP: Type = Object(&[
    Field("servers", TEXTS, "The time servers."),
    Field("enabled", Bool, "Whether to synchronise the clock."),
]);

#[rustfmt::skip]
const IGNITION: Type = Object(&[
    Field("containerLinuxConfig", Object(&[
        Field("additionalConfig", Text, "A Container Linux Config to merge into the generated one."),
        Field("strict", Bool, "Whether a warning about it counts as an error."),
    ]), "Settings in the Container Linux Config format."),
]);
