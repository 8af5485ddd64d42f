import pytest

from nextpage.urls.actions import is_action_url, is_personal_url

ACTION_URLS = """
/logout /Log-Out/ /users/sign_out /en/account/logoff.aspx /%6Cogout /Special:UserLogout /wiki/Special:UserLogout
https://shop.example/signout /#/logout /logout;jsessionid=1 /wp-login.php?action=logout /?logout=1
/cart/add /cart/add/12 /cart/change?line=1 /cart/123:1 /add-to-cart/7 /addToCart /shop?add-to-cart=7
/basket/remove/3 /remove-from-cart /index.php?route=checkout/cart/add /checkout /checkout/payment /buy-now/7
/posts/7/delete /delete/7 /delete-account /account/deleteUser /orders/7/cancel /b?action=delete /b?do=x
/unsubscribe /newsletter/unsubscribe/7 /opt-out /posts/7/like /posts/7/upvote /notifications/mark-all-read
/set-language/de /lang/de /locale/pt-BR /news?lang=de /switch-currency /download/7 /files/download.php /report/export
"""
READ_ONLY_URLS = """
/ /news /blog/how-to-delete-a-file /blog/logout-best-practices /wiki/Delete /wiki/Checkout /docs/delete
/tags/download /wiki/Talk:C++ /cartoons /products/golf-cart /de/news /language/python /news?page=2 /b?action=view
/add /export /removal-services /cancellation-policy https://logout.example/ logout checkout 17 /cart /account
"""


@pytest.mark.parametrize("url", ACTION_URLS.split())
def test_action_url_is_detected(url):
    assert is_action_url(url)


@pytest.mark.parametrize("url", READ_ONLY_URLS.split())
def test_read_only_url_is_not_an_action(url):
    assert not is_action_url(url)


def test_personal_pages_and_redirects_are_detected():
    personal_urls = (
        "/cart /en/basket /my-account/orders /wp-admin/ /login /posts/7/edit /go/7 https://a.example/settings"
    )
    public_urls = (
        "/ /cartoons /blog/my-account-of-it /wiki/Account /tags/go https://account.example/ /accounting"
    )
    assert [
        url for url in (personal_urls + " " + public_urls).split() if is_personal_url(url)
    ] == personal_urls.split()
