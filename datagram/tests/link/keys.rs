//! Keys and their text form.

use weir_datagram::{KeyError, PrivateKey, PublicKey};

#[test]
fn a_new_key_reads_back_from_its_text_and_stays_out_of_logs() {
    let key = PrivateKey::generate().unwrap();
    assert_ne!(key, PrivateKey::generate().unwrap());
    assert_eq!(format!(" {}\n", key.to_text()).parse(), Ok(key.clone()));
    assert_eq!(key.public_key().to_string().parse(), Ok(key.public_key()));
    assert_eq!((key.to_text().len(), format!("{key:?}").as_str()), (44, "PrivateKey(..)"));
}

#[test]
fn other_text_is_no_key() {
    for text in ["", "AAAA", &"A".repeat(44), &"!".repeat(44)] {
        assert_eq!(text.parse::<PublicKey>(), Err(KeyError));
    }
}
