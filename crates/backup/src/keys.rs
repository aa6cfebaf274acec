//! age's public and private keys.

use std::io::{self, Read, Write};

use age::stream::{StreamReader, StreamWriter};
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};

use crate::Error;

/// The public keys to which a policy's backups are encrypted.
pub struct Recipients {
    pub(crate) texts: Vec<String>,
    keys: Vec<Box<dyn age::Recipient + Send + Sync>>,
}

impl Recipients {
    #[expect(deprecated, reason = "age-keygen makes X25519 keys unless it is given -pq")]
    pub fn parse(texts: &[String]) -> Result<Recipients, Error> {
        let mut keys: Vec<Box<dyn age::Recipient + Send + Sync>> = Vec::new();
        for (position, text) in texts.iter().enumerate() {
            if let Ok(key) = text.parse::<age::x25519::Recipient>() {
                keys.push(Box::new(key));
            } else if let Ok(key) = text.parse::<age::pq::Recipient>() {
                keys.push(Box::new(key));
            } else {
                let message = format!(
                    "spec.ageRecipients[{position}] is no age public key: copy it from `age-keygen -y KEY_FILE`"
                );
                return Err(Error::Settings(message));
            }
        }
        let recipients = Recipients { texts: texts.to_vec(), keys };
        // age refuses to mix post-quantum keys with others.
        recipients.encrypt(io::sink())?;
        Ok(recipients)
    }

    pub(crate) fn encrypt<W: Write>(&self, output: W) -> Result<StreamWriter<W>, Error> {
        let encryptor = Encryptor::with_recipients(self.keys.iter().map(|key| key.as_ref() as &dyn age::Recipient));
        Ok(encryptor.map_err(|cause| Error::Settings(format!("spec.ageRecipients: {cause}")))?.wrap_output(output)?)
    }
}

/// The private keys of a file from `age-keygen`. They never leave the command that reads them.
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// The error quotes none of the text.
    pub fn parse(text: &str) -> Result<Identities, &'static str> {
        const NOT_A_KEY: &str = "it is not a key file from age-keygen, whose key starts with AGE-SECRET-KEY-";
        let lines: Vec<&str> = text.lines().map(str::trim).collect();
        let file = IdentityFile::from_buffer(lines.join("\n").as_bytes()).map_err(|_| NOT_A_KEY)?;
        file.into_identities().ok().filter(|keys| !keys.is_empty()).map(Identities).ok_or(NOT_A_KEY)
    }

    /// `what` names the object, and `recipients` are those of its backup. Both are for the error.
    pub(crate) fn decrypt<R: Read>(
        &self,
        input: R,
        what: &str,
        recipients: &[String],
    ) -> Result<StreamReader<R>, Error> {
        let keys = self.0.iter().map(|key| key.as_ref() as &dyn age::Identity);
        Decryptor::new(input).and_then(|decryptor| decryptor.decrypt(keys)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => Error::WrongIdentity(quorate_api::text::list(
                recipients.iter().map(|it| quorate_api::text::printable(it, 70)),
                " and ",
            )),
            other => Error::Damaged { what: what.to_owned(), cause: other.to_string() },
        })
    }
}
