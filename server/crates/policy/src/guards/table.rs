//! Expands the table of guards into `Guards` and the blocks of the two formats.

macro_rules! table {
    (
        $($module:ident::$guard:ident
            native($($native:ident: $native_block:ident),*)
            hushspec($($hushspec:ident: $hushspec_block:ident),*),)*
        ; unsupported
            native($($no_native:ident),*)
            hushspec($($no_hushspec:ident: $on_by_default:literal),*)
    ) => {
        const UNSUPPORTED_BLOCKS: &[&str] = &[$(stringify!($no_native),)* $(stringify!($no_hushspec),)*];

        /// The guards that a policy has enabled.
        #[derive(Default)]
        pub(crate) struct Guards {
            $(pub $module: Option<$module::$guard>,)*
            pub places: Places,
        }

        /// The file and the line of each guard's block.
        #[derive(Default)]
        pub(crate) struct Places {
            $(pub $module: Option<String>,)*
        }

        impl Guards {
            fn with_places(&self) -> impl Iterator<Item = (&dyn Guard, Option<&str>)> {
                let guards = [$((self.$module.as_ref().map(|it| it as &dyn Guard), &self.places.$module)),*];
                guards.into_iter().filter_map(|(guard, place)| Some((guard?, place.as_deref())))
            }
        }

        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct NativeBlocks {
            $($($native: Option<$module::$native_block>,)*)*
            $($no_native: Option<Unsupported>,)*
        }

        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct HushSpecBlocks {
            $($($hushspec: Option<$module::$hushspec_block>,)*)*
            $($no_hushspec: Option<Unsupported>,)*
        }

        impl NativeBlocks {
            pub(crate) fn compile(self, guards: &mut Guards, loader: &mut Loader<'_>) -> Loaded {
                $(let key = concat!("guards.", stringify!($no_native));
                loader.refuse_if_enabled(key, self.$no_native, true)?;)*
                $($(let key = concat!("guards.", stringify!($native));
                if let Some(block) = loader.enter(key, self.$native) {
                    block.compile(&mut guards.$module, loader)?;
                    guards.places.$module.get_or_insert_with(|| loader.place());
                })*)*
                Ok(())
            }
        }

        impl HushSpecBlocks {
            pub(crate) fn compile(self, guards: &mut Guards, loader: &mut Loader<'_>) -> Loaded {
                $(let key = concat!("rules.", stringify!($no_hushspec));
                loader.refuse_if_enabled(key, self.$no_hushspec, $on_by_default)?;)*
                $($(let key = concat!("rules.", stringify!($hushspec));
                if let Some(block) = loader.enter(key, self.$hushspec) {
                    block.compile(&mut guards.$module, loader)?;
                    guards.places.$module.get_or_insert_with(|| loader.place());
                })*)*
                Ok(())
            }

            /// Lets the first of the `files` inherit from the others, which it extends.
            pub(crate) fn inherit(sources: &[Source], files: &mut [Self]) -> Loaded {
                $($(let (key, blocks) = (stringify!($hushspec), files.iter().map(|it| it.$hushspec.as_ref()));
                if let Some((own, parent, inheritance)) = Inheritance::find(key, sources, blocks) {
                    own.check_limits(parent, &inheritance)?;
                })*)*
                $($(let (key, blocks) = (stringify!($hushspec), files.iter_mut().map(|it| it.$hushspec.as_mut()));
                if let Some((own, parent, inheritance)) = Inheritance::find(key, sources, blocks) {
                    own.inherit(parent, &inheritance)?;
                })*)*
                Ok(())
            }
        }
    };
}

pub(super) use table;
