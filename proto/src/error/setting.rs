//! The settings that can refuse a request.

use std::fmt::Display;

use super::{Error, ErrorKind};

macro_rules! settings {
    ($($setting:ident = $name:literal, $kind:ident;)*) => {
        /// Metrics and the audit log name a refusal by this, since its message may quote the request.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Setting {
            $($setting,)*
        }

        impl Setting {
            pub const ALL: &[Self] = &[$(Self::$setting,)*];

            /// As the config file spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$setting => $name,)* }
            }

            fn kind(self) -> ErrorKind {
                match self { $(Self::$setting => ErrorKind::$kind,)* }
            }
        }
    };
}

settings! {
    MaxBodySize = "limits.max_body_size", TooLarge;
    MaxFileSize = "limits.max_file_size", TooLarge;
    MaxTaskSize = "limits.max_task_size", TooLarge;
    MaxParts = "limits.max_parts", TooLarge;
    MaxHistory = "limits.max_history", TooLarge;
    MaxJsonDepth = "limits.max_json_depth", InvalidRequest;
    BodyTimeout = "limits.body_timeout", InvalidRequest;
    MaxHops = "limits.max_hops", DelegationLoop;
    MaxStreamsPerCaller = "limits.max_streams_per_caller", Overloaded;
    MaxRequestsPerMinute = "limits.max_requests_per_minute", Overloaded;
    OwnMaxRequestsPerMinute = "max_requests_per_minute", Overloaded;
    MaxStrangersPerMinute = "limits.max_strangers_per_minute", Overloaded;
    MaxBytesInFlight = "limits.max_bytes_in_flight", Overloaded;
    MaxActiveTasks = "limits.max_active_tasks", Overloaded;
    MaxQueued = "max_queued", Overloaded;
    MaxTasksAtOnce = "budgets.max_tasks_at_once", Overloaded;
    MaxTasksPerPeriod = "budgets.max_tasks_per_period", Overloaded;
    MaxDelegationsPerMinute = "delegation.max_per_minute", Overloaded;
    MediaTypes = "server.media_types", ContentTypeNotSupported;
    OutboundFiles = "outbound.files", InvalidParams;
    OutboundWebhooks = "outbound.webhooks", InvalidParams;
}

impl Setting {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|setting| setting.name() == name)
    }

    /// The `limit` label of the metric that counts refusals.
    pub fn label(self) -> &'static str {
        self.name().trim_start_matches("limits.")
    }

    /// `message` should name the setting, for the caller's sake.
    pub fn refuses(self, message: impl Display) -> Error {
        Error { setting: Some(self), ..self.kind().because(message) }
    }
}
